// What definitions mean, against values that were worked out by hand, and what a mistake in one reports.

#include <cmath>

#include "tests/support/refusal.h"
#include "weft/pipeline.h"

namespace weft {
namespace {

using ::testing::ElementsAre;
using testing::refusal;
using testing::says;

/// The elements of `stage`, which reads only constants.
std::vector<double> values_of(const Tensor& stage) {
  const Buffer result = evaluate(Pipeline{"p", {}, {stage}}, {})[0];
  std::vector<double> values;
  for (std::int64_t i = 0; i < result.size(); ++i) values.push_back(result.get(i));
  return values;
}

/// `f` of each of `inputs`.
std::vector<double> mapped(Type type, const std::vector<double>& inputs, const std::function<Expr(Expr)>& f) {
  const Axis i{"i", std::ssize(inputs)};
  return values_of(compute("out", {i}, f(constant("in", {type, {i.extent()}, inputs})(i))));
}

TEST(Arithmetic, IntegersRoundDownAndWrap) {
  EXPECT_THAT(mapped(i32, {-7, 7}, [](Expr x) { return x / 3; }), ElementsAre(-3, 2));
  EXPECT_THAT(mapped(i32, {-7, 7}, [](Expr x) { return x % -3; }), ElementsAre(-1, -2));
  EXPECT_THAT(mapped(i32, {0, -1}, [](Expr x) { return INT32_MIN / x; }), ElementsAre(0, INT32_MIN));
  EXPECT_THAT(mapped(i8, {127, -128}, [](Expr x) { return x + x; }), ElementsAre(-2, 0));
  EXPECT_THAT(mapped(u8, {1, 9}, [](Expr x) { return 3 << x; }), ElementsAre(6, 6));
  EXPECT_THAT(mapped(i16, {-5}, [](Expr x) { return x >> 1; }), ElementsAre(-3));
}

TEST(Arithmetic, FloatsSaturateToIntegers) {
  EXPECT_THAT(mapped(f32, {-1.9, 300, -300, NAN}, [](Expr x) { return cast(i8, x); }), ElementsAre(-1, 127, -128, 0));
  EXPECT_THAT(mapped(f32, {0.5, 1.5, -2.5}, [](Expr x) { return round(x); }), ElementsAre(0, 2, -2));
  EXPECT_THAT(mapped(f32, {NAN, 3}, [](Expr x) { return max(x, 1); }), ElementsAre(1, 3));
}

TEST(Arithmetic, HalvesRoundOnceForEachStage) {
  EXPECT_THAT(mapped(f16, {0.5}, [](Expr x) { return (x + 2048) - 2048; }), ElementsAre(0.5));
  EXPECT_THAT(mapped(f16, {0.5}, [](Expr x) { return cast(f16, cast(f32, x) + 2048) - 2048; }), ElementsAre(0));
  const Axis k{"k", 4096};
  EXPECT_THAT(mapped(f16, {1}, [&](Expr x) { return sum({k}, x); }), ElementsAre(4096));
}

TEST(Reductions, NestAndFindTheFirstExtreme) {
  const Tensor a = constant("a", {f32, {2, 4}, {3, 9, 9, NAN, -1, -5, -1, -5}});
  const Axis row{"row", 2}, k{"k", 4};
  EXPECT_THAT(values_of(compute("out", {row}, argmax(k, a(row, k)))), ElementsAre(1, 0));
  EXPECT_THAT(values_of(compute("out", {row}, argmin(k, a(row, k)))), ElementsAre(0, 1));
  EXPECT_THAT(values_of(compute("out", {}, sum({row}, max_over({k}, a(row, k))))), ElementsAre(8));
  EXPECT_THAT(values_of(compute("out", {}, product({k}, a(1, k)))), ElementsAre(25));
}

TEST(Reductions, ANarrowTotalThatMayOverflowIsRefused) {
  const Axis k{"k", 9};
  const Expr byte = constant("bytes", {u8, {9}, std::vector<double>(9, 200)})(k);
  for (const Type type : {u8, i8, u16, i16}) {
    const Expr value = placeholder("values", type, {9})(k);
    EXPECT_TRUE(
        says(refusal([&] { sum({k}, value); }), "bad-reduction", {"overflow", "sum({k}, cast(i32, values(k)))"}));
    EXPECT_TRUE(says(refusal([&] { product({k}, value); }), "bad-reduction", {"overflow"}));
  }
  EXPECT_THAT(values_of(compute("out", {}, sum({k}, cast(u16, byte)))), ElementsAre(1800));
  EXPECT_THAT(values_of(compute("out", {}, sum({k}, cast(u8, byte > 0)))), ElementsAre(9));
}

TEST(Reductions, AFalseIdentityIsRefused) {
  const Axis k{"k", 2};
  const auto add = [](const auto& a, const auto& b) { return std::vector{a[0] + b[0]}; };
  const auto softmax = [](const auto& a, const auto& b) {
    const Expr peak = max(a[0], b[0]);
    return std::vector{peak, a[1] * exp(a[0] - peak) + b[1] * exp(b[0] - peak)};
  };
  for (const Type type : {f32, f16}) {
    const Expr x = constant("x", {type, {2}, {-INFINITY, 3}})(k), one = cast(type, 1);
    EXPECT_TRUE(
        says(refusal([&] { reduce({k}, {x}, {1}, add); }), "bad-reduction", {"not an identity", "0 for a sum"}));
    EXPECT_TRUE(says(refusal([&] { reduce({k}, {x, one}, {-INFINITY, 0}, softmax); }), "bad-reduction",
                     {"not an identity", "a finite identity"}));
    EXPECT_THAT(values_of(compute("out", {}, reduce({k}, {x, one}, {-65504, 0}, softmax)[1])), ElementsAre(1));
  }
}

class Mistakes : public ::testing::Test {
 protected:
  Tensor image = placeholder("image", f32, {4, 5});
  Tensor bytes = placeholder("bytes", u8, {4});
  Axis y{"y", 4}, x{"x", 5};
};

/// The statement is refused with this code and these phrases, and is blamed on its own line.
#define EXPECT_REFUSED(statement, code, ...) \
  EXPECT_TRUE(says(refusal([&] { statement; }), code, {"definition_test.cpp:" + std::to_string(__LINE__), __VA_ARGS__}))

TEST_F(Mistakes, OfRankAndType) {
  EXPECT_REFUSED(image(y), "rank-mismatch", "'image' has 2 dimensions (4x5)", "1 indices");
  EXPECT_REFUSED(image(y, x) + bytes(y), "type-mismatch", "f32 and u8", "cast(");
  EXPECT_REFUSED(bytes(y) + 256, "type-mismatch", "256", "u8");
  EXPECT_REFUSED(image(y, image(y, x)), "type-mismatch", "index 1 of 'image'", "f32");
  EXPECT_REFUSED(exp(bytes(y)), "type-mismatch", "'exp' takes floats");
  EXPECT_REFUSED(select(y, 1, 2), "type-mismatch", "'select' takes booleans");
}

TEST_F(Mistakes, OfAxes) {
  EXPECT_REFUSED(compute("out", {y}, image(y, x)), "free-axis", "'out'", "'x'");
  EXPECT_REFUSED(compute("out", {y, y}, image(y, 0)), "repeated-axis", "'y' twice");
  EXPECT_REFUSED(compute("out", {y, x}, sum({x}, image(y, x))), "repeated-axis", "'x'", "reduces");
  EXPECT_REFUSED(Axis("negative", -1), "bad-shape", "'negative'");
  EXPECT_REFUSED(placeholder("p", f32, {3, -1}), "bad-shape", "'p'", "3x-1");
  EXPECT_REFUSED(Param("p", u8, 0, 256), "bad-range", "'p'", "u8");
}

TEST_F(Mistakes, OfPipelines) {
  const Param gain{"gain", f32, 0, 1};
  const Tensor out = compute("out", {y}, image(y, 0) * gain);
  EXPECT_REFUSED(Pipeline("p", {}, {out}, {gain}), "bad-pipeline", "input 'image'", "'out'");
  EXPECT_REFUSED(Pipeline("p", {image}, {out}), "bad-pipeline", "parameter 'gain'");
  EXPECT_REFUSED(Pipeline("p", {image}, {image}), "bad-pipeline", "'image'");
  EXPECT_REFUSED(compute("out", {y}, Expr()), "undefined-value", "'out'");
  const auto impure = [&](const auto& a, const auto& b) { return std::vector{a[0] + b[0] * gain}; };
  EXPECT_REFUSED(reduce({x}, {image(y, x)}, {0}, impure), "bad-reduction", "more than its arguments");
}

TEST_F(Mistakes, TheEvaluatorChecksReadsAndArguments) {
  const Pipeline p{"p", {image}, {compute("out", {y, x}, image(y, x + 1))}};
  EXPECT_TRUE(says(refusal([&] { evaluate(p, random_inputs(p)); }), "out-of-bounds", {"'out'", "'image'"}));
  EXPECT_TRUE(says(refusal([&] { evaluate(p, {Buffer{u8, {4, 5}}}); }), "bad-argument", {"'image'", "f32", "u8"}));
}

}  // namespace
}  // namespace weft
