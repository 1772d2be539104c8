// The CPU's vectors on pixels: narrow lanes, tables, gathers, and the functions of tone curves.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "weft/autoschedule.h"
#include "weft/compile.h"

namespace weft::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

const Target host = Target::named("cpu"), avx2 = Target::named("cpu:x86-64-v3");

std::string default_source(const Pipeline& pipeline) {
  Schedule s{pipeline};
  autoschedule(s, avx2);
  return compile(s, avx2).source();
}

void expect_exact(const Schedule& s) {
  const std::vector<Buffer> inputs = random_inputs(s.pipeline());
  EXPECT_EQ(relative_error(Jit{compile(s, host)}(inputs)[0], evaluate(s.pipeline(), inputs)[0]), 0);
}

TEST(Vectors, BytesFillTheRegister) {
  const Tensor a = placeholder("a", u8, {480, 640}), b = placeholder("b", u8, {480, 640});
  const Axis y{"y", 480}, x{"x", 640};
  EXPECT_THAT(default_source({"lighten", {a, b}, {compute("out", {y, x}, max(a(y, x), b(y, x)))}}),
              ::testing::ContainsRegex("umax.v(32|64)i8"));
}

TEST(Vectors, SumsThatFitSixteenBitsStayInThem) {
  const Tensor in = placeholder("in", u8, {480, 642});
  const Axis y{"y", 480}, x{"x", 640};
  const Expr total = cast(i32, in(y, x)) + 2 * cast(i32, in(y, x + 1)) + cast(i32, in(y, x + 2));
  const std::string source = default_source({"blur", {in}, {compute("out", {y, x}, cast(u8, (total + 2) / 4))}});
  EXPECT_THAT(source, HasSubstr(" x i16>"));
  EXPECT_THAT(source, Not(::testing::ContainsRegex("add[a-z ]* <[0-9]+ x i32>")));
}

TEST(Vectors, ProductsOfBytesStayWideForAWideSum) {
  for (const Type type : {u8, i8}) {
    const Tensor in = placeholder("in", type, {8, 132}), taps = placeholder("taps", type, {5});
    const Axis y{"y", 8}, x{"x", 128}, k{"k", 5};
    const Tensor out = compute("out", {y, x}, sum({k}, cast(i32, taps(k)) * cast(i32, in(y, x + k))));
    Schedule s{Pipeline{"filter", {in, taps}, {out}}};
    const auto [along, lane] = s[out].split(x, 32);
    s[out].reorder({y, along, k, lane}).unroll({k}).vectorize(lane);
    EXPECT_THAT(compile(s, avx2).source(), Not(::testing::ContainsRegex("mul[a-z ]* <[0-9]+ x i16>")));
    expect_exact(s);
  }
}

TEST(Vectors, TablesOfAnySizeAreExact) {
  for (const Type type : {u8, i16, f32}) {
    for (const int entries : {5, 129, 256, 300}) {
      SCOPED_TRACE(to_string(type) + " " + std::to_string(entries));
      const Tensor in = placeholder("in", u16, {2000}), table = placeholder("table", type, {entries + 3});
      const Axis i{"i", 2000};
      const Tensor out = compute("out", {i}, table(cast(i32, in(i)) % entries + 3));
      Schedule s{Pipeline{"look_up", {in, table}, {out}}};
      s[out].vectorize(i, entries == 256 ? 64 : 32);
      expect_exact(s);
      if (type == u8) {
        EXPECT_EQ(compile(s, avx2).source().find("pshuf.b") != std::string::npos, entries <= 256);
      }
    }
  }
}

TEST(Vectors, AGatherTakesNeighbouringElementsTogether) {
  for (const Type type : {u8, i16, f32}) {
    for (const int channels : {1, 2, 3, 4}) {
      SCOPED_TRACE(to_string(type) + " " + std::to_string(channels));
      const Tensor places = placeholder("places", u16, {203}), pixels = placeholder("pixels", type, {600, channels});
      const Axis i{"i", 203}, c{"c", channels};
      const Expr place = cast(i32, places(i)) % 599;
      const Tensor out = compute("out", {i, c}, cast(f32, pixels(place, c)) - cast(f32, pixels(place + 1, c)));
      Schedule s{Pipeline{"warp", {places, pixels}, {out}}};
      const auto [outer, lane] = s[out].split(i, 8);
      s[out].reorder({outer, c, lane}).unroll({c}).vectorize(lane);
      expect_exact(s);
      if (type == f32 && channels > 1) {
        EXPECT_THAT(compile(s, avx2).source(), HasSubstr("load <4 x float>"));
      }
    }
  }
}

TEST(Vectors, AClampOnAScaledPlaceNeedsNoMask) {
  const Tensor in = placeholder("in", f32, {64, 300});
  const Axis y{"y", 64}, x{"x", 192};
  const Tensor out = compute("out", {y, x}, in(y, clamp(cast(i32, floor(cast(f32, x) * 1.6 - 0.5)), 0, 299)));
  Schedule s{Pipeline{"resize", {in}, {out}}};
  s[out].vectorize(x, 8);
  expect_exact(s);
  EXPECT_THAT(compile(s, avx2).source(), Not(HasSubstr("masked")));
}

TEST(Vectors, LogAndPowAreAccurateOverAllFloats) {
  constexpr int count = 4001;
  const Tensor x = placeholder("x", f32, {count}), y = placeholder("y", f32, {count});
  const Axis i{"i", count};
  Schedule s{Pipeline{"curves", {x, y}, {compute("log", {i}, log(x(i))), compute("pow", {i}, pow(x(i), y(i)))}}};
  autoschedule(s, host);
  std::vector<Buffer> inputs{Buffer{f32, {count}}, Buffer{f32, {count}}};
  for (int n = 0; n < count; ++n) {
    inputs[0].set(n, n % 2 == 0 ? std::exp(-102 + 0.0475 * n) : 0.5 + 0.0004 * n);
    inputs[1].set(n, (n % 41 - 20) * (n % 2 == 0 ? 0.04 : 3.3));
  }
  const std::vector<Buffer> results = Jit{compile(s, host)}(inputs);
  for (int n = 0; n < count; ++n) {
    const double base = inputs[0].get(n), exponent = inputs[1].get(n), power = std::pow(base, exponent);
    ASSERT_NEAR(results[0].get(n), std::log(base), 2 * FLT_EPSILON * std::abs(std::log(base))) << base;
    ASSERT_NEAR(results[1].get(n), power, FLT_EPSILON * power + FLT_TRUE_MIN) << base << " to " << exponent;
  }
}

}  // namespace
}  // namespace weft::testing
