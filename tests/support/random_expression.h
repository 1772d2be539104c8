#pragma once

#include <vector>

#include "tests/support/random.h"
#include "weft/expr.h"

namespace weft::testing {

/// An i32 of `leaves`, rich in the quotients, remainders and comparisons that the simplifier has rules for.
inline Expr random_expression(Random& random, const std::vector<Expr>& leaves, int depth) {
  if (depth == 0) return random.one_of(leaves);
  const Expr a = random_expression(random, leaves, depth - 1);
  const auto other = [&] { return random_expression(random, leaves, random.between(0, depth - 1)); };
  const int n = random.one_of({1, 2, 2, 3, 4, 4, 6, 7, 8, 12, 16, -1, -3});
  const int m = random.one_of({2, 3, 4, 8});
  switch (random.between(0, 17)) {
    case 0:
    case 1: return a * n + other();
    case 2: return a - other();
    case 3: return a + random.between(-9, 9);
    case 4:
    case 5: return a / n;
    case 6:
    case 7: return a % n;
    case 8: return a / n * n + a % n;
    case 9: return (a / n + other()) % m * n + a % n;
    case 10: return min(a, other());
    case 11: return max(a, n);
    case 12: {
      const Expr b = other();
      const Expr condition = random.one_of({a < b, a <= n, a == b, a != n, !(a < n), a >= 0 && b < n, a < m || b > n});
      return select(condition, other(), n);
    }
    case 13: return cast(i32, cast(random.one_of({i8, u8, u16, u32, i64, u64}), a));
    case 14: return cast(i32, cast(i64, a) * (std::int64_t{1} << 33) / random.one_of({3, 1 << 20}) % 1000);
    case 15: return a * random.one_of({1 << 28, 1000000007, 0});
    case 16: return random.one_of({-a, abs(a), a >> m, a << m, a & 7, ~a});
    default: {
      const Expr b = other();
      return random.one_of({a * b, a / b, a % b, a & b, a | b, a ^ b, a >> b});
    }
  }
}

}  // namespace weft::testing
