#include "dsl/simplify.h"

#include <gtest/gtest.h>

#include "dsl/evaluate.h"
#include "tests/support/random_expression.h"

namespace weft::ir {
namespace {

Buffer at_every_point(const Expr& e, const std::vector<Axis>& axes) {
  return evaluate(Pipeline{"points", {}, {compute("e", axes, e)}}, {})[0];
}

TEST(Simplify, KeepsEveryValueOfRandomExpressionsWithinTheirRanges) {
  for (int seed = 0; seed < 10000; ++seed) {
    testing::Random random(seed);
    const std::vector<Axis> axes{
        {"a", random.between(1, 13)}, {"b", random.one_of({2, 3, 4, 8})}, {"c", random.between(1, 4)}};
    const Expr e = testing::random_expression(random, as_exprs(axes), random.between(1, 5));
    const Expr simple = simplify(e);
    const Buffer values = at_every_point(e, axes);
    ASSERT_TRUE(at_every_point(simple, axes) == values)
        << "seed " << seed << ": " << to_string(e) << " is not " << to_string(simple);
    for (std::int64_t i = 0; i < values.size(); ++i) {
      const auto value = static_cast<std::int64_t>(values.get(i));
      ASSERT_TRUE(Range(value, value).within(e->range.min, e->range.max)) << "seed " << seed << ": " << to_string(e);
    }
  }
}

TEST(Simplify, UndoesSplitsAndFuses) {
  const Axis outer{"outer", 5}, inner{"inner", 8}, fused{"fused", 210};
  const auto text = [](const Expr& e) { return to_string(simplify(e)); };
  EXPECT_EQ(text((outer * 8 + inner) / 8), "outer");
  EXPECT_EQ(text((outer * 8 + inner) % 8), "inner");
  EXPECT_EQ(text(outer * 8 + inner < 40), "true");
  EXPECT_EQ(text(flat_index(unflatten(fused, {5, 6, 7}), {5, 6, 7})), "fused");
  EXPECT_EQ(text(clamp(inner + 1, 0, 8)), "inner + 1");
}

TEST(Simplify, LeavesFloatsAsTheyWereWritten) {
  const Tensor x = placeholder("x", f32, {1});
  // Each of these differs from its shorter form for -0.0, an infinity or a large x.
  for (const Expr& e : {x(0) + 0, x(0) * 0, x(0) - x(0), (x(0) + 1) - 1})
    EXPECT_TRUE(equal(simplify(e), e)) << to_string(e);
}

}  // namespace
}  // namespace weft::ir
