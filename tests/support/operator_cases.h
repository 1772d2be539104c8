// Every operator of the DSL on the values at which it goes wrong, for each back end to be checked with.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <cstring>
#include <vector>

#include "dsl/types.h"
#include "weft/pipeline.h"

namespace weft::testing {

inline constexpr std::array all_types{boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, f32};
inline constexpr int lanes = 32;

/// Seeded values, after the ones at which operators go wrong.
inline Buffer awkward_values(Type type, int seed) {
  Buffer values = Buffer::random(type, {lanes}, seed);
  const std::vector<double> edges = seed == 0 ? std::vector<double>{-1e30, 1e30, -1e30, 0, -7, 7, 1, 1e30, NAN, 2.5}
                                              : std::vector<double>{-1, 1, 1e30, 0, 3, -3, 0, 1e30, 1, NAN};
  for (std::size_t i = 0; i < edges.size(); ++i) values.set(static_cast<std::int64_t>(i), edges[i]);
  return values;
}

inline std::vector<Expr> exact_operators(const Expr& a, const Expr& b) {
  const Type type = a.type();
  std::vector<Expr> values{min(a, b), max(a, b), select(a < b, a, b), select(a != b, b, a)};
  for (const Expr& truth : {a < b, a <= b, a == b, a != b, !(a > b), a < b || a == b, a <= b && a != b}) {
    values.push_back(cast(type, truth));
  }
  for (const Type other : all_types) values.push_back(cast(type, cast(other, a)));
  if (type != boolean) values.insert(values.end(), {a + b, a - b, a * b, -a, abs(a), clamp(a + b, 1, 100)});
  if (!is_float(type)) values.insert(values.end(), {a & b, a | b, a ^ b});
  if (is_integer(type)) values.insert(values.end(), {a / b, a % b, a / 3, a % 3, ~a, a << b, a >> b, a << 3, a >> 3});
  if (is_float(type)) values.insert(values.end(), {floor(a), ceil(a), round(a), trunc(a)});
  return values;
}

inline std::vector<Expr> math_functions(const Expr& a, const Expr& b) {
  return {a / b,   a % b,    sqrt(a),      exp(a),   expm1(a),  log(a),      log1p(a),  erf(a),
          sin(a),  cos(a),   tan(a),       asin(a),  acos(a),   atan(a),     sinh(a),   cosh(a),
          tanh(a), asinh(a), acosh(a + 2), atanh(a), pow(a, b), atan2(a, b), fmod(a, b)};
}

/// Equal in each element: integers in every bit, floats to within `tolerance` of their size.
inline void expect_same(const Buffer& actual, const Buffer& expected, const std::vector<Expr>& values,
                        double tolerance) {
  const std::size_t size = size_of(expected.type());
  for (std::int64_t i = 0; i < expected.size(); ++i) {
    const double got = actual.get(i);
    const double want = expected.get(i);
    const bool same =
        is_float(expected.type())
            ? got == want || (std::isnan(got) && std::isnan(want)) || std::abs(got - want) <= tolerance * std::abs(want)
            : std::memcmp(&actual.bytes()[i * size], &expected.bytes()[i * size], size) == 0;
    ASSERT_TRUE(same) << to_string(values[i / lanes]) << " of " << to_string(expected.type()) << " is " << got
                      << ", not " << want << ", at " << i % lanes;
  }
}

/// The stage (row, i) that has each of `values`, which use the axis `i`, as a row.
inline Tensor stacked(const Axis& i, const std::vector<Expr>& values) {
  const Axis row{"row", std::ssize(values)};
  Expr value = values.back();
  for (int r = static_cast<int>(values.size()) - 2; r >= 0; --r) value = select(row == r, values[r], value);
  return compute("out", {row, i}, value);
}

}  // namespace weft::testing
