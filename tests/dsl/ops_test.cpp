// The operator library against plain loops.

#include "weft/ops.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "dsl/ops/scalar.h"
#include "dsl/ops/spec.h"
#include "dsl/ops/window.h"
#include "dsl/print.h"

namespace weft {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Tensor seeded(const Shape& shape, std::uint64_t seed, Type type = f32) {
  return constant("seeded", Buffer::random(type, shape, seed));
}

Buffer value_of(const Tensor& stage) { return evaluate({"test", {}, {stage}}, {})[0]; }

std::vector<double> elements(const Tensor& stage) {
  const Buffer buffer = value_of(stage);
  std::vector<double> values;
  for (std::int64_t i = 0; i < buffer.size(); ++i) values.push_back(buffer.get(i));
  return values;
}

std::vector<std::string> loop_names(const Tensor& stage) {
  std::vector<std::string> names;
  for (const Axis& axis : stage.axes()) names.push_back(axis.name());
  return names;
}

// Calls `f(pixel of small, tap, pixel of big)` for each tap of each window that falls inside `big`.
template <typename F>
void for_each_tap(const Shape& small, const Shape& big, const Shape& filter, const Window& w, F f) {
  for (int n = 0; n < small[0]; ++n) {
    for (int place = 0; place < small[1] * small[2]; ++place) {
      for (int tap = 0; tap < filter[0] * filter[1]; ++tap) {
        const std::int64_t y = place / small[2] * w.stride[0] + tap / filter[1] * w.dilation[0] - w.before[0];
        const std::int64_t x = place % small[2] * w.stride[1] + tap % filter[1] * w.dilation[1] - w.before[1];
        if (y >= 0 && y < big[1] && x >= 0 && x < big[2])
          f(n * small[1] * small[2] + place, tap, (n * big[1] + y) * big[2] + x);
      }
    }
  }
}

// NHWC and HWIO. Transposed, each input element is scattered instead.
Buffer convolve_by_loops(const Buffer& image, const Buffer& filter, const Shape& shape, const Window& w, int groups,
                         bool transposed) {
  const std::int64_t channels = image.shape()[3], filters = shape[3], per_group = channels / groups;
  const Shape& k = filter.shape();
  std::vector<double> sums(shape[0] * shape[1] * shape[2] * filters);
  for_each_tap(transposed ? image.shape() : shape, transposed ? shape : image.shape(), k, w,
               [&](std::int64_t small, int tap, std::int64_t big) {
                 for (int f = 0; f < filters; ++f) {
                   for (int c = 0; c < per_group; ++c) {
                     const std::int64_t channel = f / (filters / groups) * per_group + c;
                     const double weight = filter.get((tap * k[2] + (transposed ? channel : c)) * k[3] + f % k[3]);
                     sums[(transposed ? big : small) * filters + f] +=
                         weight * image.get((transposed ? small : big) * channels + channel);
                   }
                 }
               });
  return {f32, shape, sums};
}

const Window windows[] = {{{1, 1}, {1, 1}, {0, 0}, {0, 0}},
                          {{2, 2}, {1, 1}, {0, 1}, {1, 0}},
                          {{1, 3}, {2, 1}, {2, 0}, {1, 2}},
                          {{2, 3}, {3, 2}, {3, 1}, {0, 1}},
                          {{4, 2}, {1, 2}, {-1, 2}, {1, -3}}};

TEST(Ops, ConvolutionsMatchPlainLoopsInBothLayouts) {
  const Tensor image = seeded({2, 9, 8, 4}, 1), planar = transpose("planar", image, {0, 3, 1, 2});
  const Buffer pixels = Buffer::random(f32, image.shape(), 1);
  for (const Window& w : windows) {
    for (int groups : {1, 2, 4}) {
      const Tensor filter = seeded({3, 2, 4 / groups, 8}, 2);
      const Tensor out = conv2d_nhwc("out", image, filter, w, groups);
      ASSERT_EQ(out.shape()[1], (9 + w.before[0] + w.after[0] - 2 * w.dilation[0] - 1) / w.stride[0] + 1);
      const Buffer expected =
          convolve_by_loops(pixels, Buffer::random(f32, filter.shape(), 2), out.shape(), w, groups, false);
      const auto error_of_planar = [&](const Tensor& t) {
        return relative_error(value_of(transpose("back", t, {0, 2, 3, 1})), expected);
      };
      EXPECT_LT(relative_error(value_of(out), expected), 1e-6);
      EXPECT_LT(error_of_planar(conv2d_nchw("out", planar, transpose("oihw", filter, {3, 2, 0, 1}), w, groups)), 1e-6);
      if (groups != 4) continue;
      const Tensor by_channel = reshape("hwoi", filter, {3, 2, 4, 2});
      EXPECT_LT(relative_error(value_of(depthwise_conv2d_nhwc("out", image, by_channel, w)), expected), 1e-6);
      EXPECT_LT(error_of_planar(depthwise_conv2d_nchw("out", planar, transpose("oihw", by_channel, {2, 3, 0, 1}), w)),
                1e-6);
    }
  }
}

Tensor expect_transposed_right(const Shape& image, const Shape& filter, const Window& w, int groups) {
  const Tensor out = ops::convolve_transposed("out", seeded(image, 1), seeded(filter, 2), {w, groups});
  EXPECT_EQ(out.shape()[1],
            (image[1] - 1) * w.stride[0] + (filter[0] - 1) * w.dilation[0] + 1 - w.before[0] - w.after[0]);
  const Buffer expected =
      convolve_by_loops(Buffer::random(f32, image, 1), Buffer::random(f32, filter, 2), out.shape(), w, groups, true);
  EXPECT_LT(relative_error(value_of(out), expected), 1e-6);
  return out;
}

TEST(Ops, TransposedConvolutionMatchesScattering) {
  for (const Window& w : windows) {
    for (int groups : {1, 2}) expect_transposed_right({2, 4, 5, 4}, {3, 2, 4, 3}, w, groups);
  }
}

TEST(Ops, LargeTransposedConvolutionMultipliesNoZeros) {
  const Tensor out = expect_transposed_right({1, 33, 33, 64}, {3, 3, 64, 64}, {{2, 2}, {1, 1}, {1, 0}, {0, 2}}, 1);
  const Pipeline pipeline{"test", {}, {out}};
  EXPECT_THAT(pipeline.stage("out.0.0.filter").shape(), ElementsAre(1, 2, 64, 1, 1, 64));
  EXPECT_THAT(pipeline.stage("out.1.1.filter").shape(), ElementsAre(2, 1, 64, 1, 1, 64));
}

TEST(Ops, StagesHaveTheDocumentedNames) {
  const Tensor image = placeholder("image", f32, {1, 8, 8, 4});
  const Window same{.before = {1}, .after = {1}};
  const Tensor conv = conv2d_nhwc("conv", image, seeded({3, 3, 4, 4}, 1), same);
  const Tensor up = conv2d_transpose_nhwc("up", conv, seeded({2, 2, 4, 4}, 1), {.stride = {2}});
  const Pipeline p{"test", {image}, {softmax("p", mean("m", average_pool2d_nhwc("pool", up, {3, 3}, same), {1, 2}))}};
  std::vector<std::string> names;
  for (const Tensor& stage : p.stages()) names.push_back(stage.name());
  EXPECT_THAT(names,
              ::testing::UnorderedElementsAre("conv.padded", "conv", "up.filter", "up.phases", "up", "pool.padded",
                                              "pool.sum", "pool", "m.sum", "m", "p.max", "p.sum", "p"));
  EXPECT_THAT(loop_names(conv), ElementsAre("n", "y", "x", "f"));
  EXPECT_THAT(loop_names(p.stage("up.phases")), ElementsAre("n", "y", "py", "x", "px", "f"));
}

TEST(Ops, SamePaddingPutsTheOddElementWhereTheFormatSays) {
  const auto ends = [](const Window& w) { return std::pair(w.before[0], w.after[0]); };
  using Ends = std::pair<std::int64_t, std::int64_t>;
  EXPECT_EQ(ends(ops::same_padding("conv", {.stride = {2}}, {6, 6}, {3, 3})), Ends(0, 1));
  EXPECT_EQ(ends(ops::same_padding("conv", {.stride = {2}}, {6, 6}, {3, 3}, true)), Ends(1, 0));
  EXPECT_EQ(ends(ops::same_padding("conv", {.dilation = {2}}, {6, 6}, {3, 3})), Ends(2, 2));
}

TEST(Ops, PoolsIgnorePadding) {
  const Tensor row = constant("row", Buffer(f32, {1, 1, 4, 1}, {-1, -2, -3, -7}));
  const Window same{.before = {0, 1}, .after = {0, 1}};
  EXPECT_THAT(elements(max_pool2d_nhwc("max", row, {1, 3}, same)), ElementsAre(-1, -1, -2, -3));
  EXPECT_THAT(elements(average_pool2d_nhwc("mean", row, {1, 3}, same)), ElementsAre(-1.5, -2, -4, -5));
}

TEST(Ops, ProductsBroadcastAndWidenIntegers) {
  const Tensor a = constant("a", Buffer(i8, {2, 1, 2}, {100, 100, -1, 2})),
               b = constant("b", Buffer(u8, {2, 2}, {200, 1, 200, 3}));
  EXPECT_THAT(elements(matmul("ab", a, b)), ElementsAre(40000, 400, 200, 5));
  EXPECT_THAT(elements(dense("ab", a, b)), ElementsAre(20100, 20300, -198, -194));
}

TEST(Ops, SoftmaxSurvivesLargeInputs) {
  EXPECT_THAT(elements(softmax("p", constant("x", Buffer(f16, {3}, {60000, -60000, 60000})))),
              ElementsAre(0.5, 0, 0.5));
}

TEST(Ops, ElementsMoveAsInNumPy) {
  const Tensor x = constant("x", Buffer(i32, {2, 2}, {1, 2, 3, 4})),
               column = constant("column", Buffer(i32, {2, 1}, {10, 20}));
  EXPECT_THAT(elements(pad("p", x, {.before = {0, 1}, .after = {-1, 0}, .value = 9})), ElementsAre(9, 1, 2));
  EXPECT_THAT(elements(concat("c", {column, x, column}, -1)), ElementsAre(10, 1, 2, 10, 20, 3, 4, 20));
  EXPECT_THAT(elements(add("s", x, reshape("row", column, {-1}))), ElementsAre(11, 22, 13, 24));
}

TEST(Ops, ScaleDownEqualsItsTwoSteps) {
  const Axis i{"i", 600}, j{"j", 4}, shift{"shift", 31};
  // Small values, the ends of the range, and the ties of each count.
  const Expr x = select(i < 200, i - 100, select(i < 400, (i - 300) + INT32_MIN, (i - 500) << shift));
  const Expr mantissa = select(j == 3, INT32_MAX, (1 << 30) + j * 333333333);
  const Expr two_steps = ops::rounding_shift(ops::doubling_high_multiply(x, mantissa), shift + 1);
  const Expr same = ops::scale_down(x, mantissa, shift + 1) == two_steps &&
                    max(ops::scale_down(x, mantissa, shift + 1, false), 0) == max(two_steps, 0);
  EXPECT_THAT(elements(compute("same", {i, j, shift}, same)), testing::Each(1));
}

TEST(Ops, RequantizeRoundsTwice) {
  const Axis i{"i", 1201};
  const std::vector<double> results =
      elements(requantize("q", compute("sums", {i}, i - 600), {.scales = {0.25}, .type = i16}));
  EXPECT_EQ(results[600 + 5], 2);
  for (int sum = -600; sum <= 600; ++sum)
    EXPECT_EQ(results[sum + 600], std::round(std::floor(sum / 2.0 + 0.5) / 2)) << sum;
}

TEST(Ops, ErrorsNameTheOperatorAndTheCallersLine) {
  const Tensor image = placeholder("image", f32, {1, 8, 8, 4});
  EXPECT_THAT([&] { conv2d_nhwc("conv", image, seeded({3, 3, 5, 2}, 1)); },
              ThrowsMessage<Error>(AllOf(HasSubstr("ops_test.cpp"), HasSubstr("'conv'"), HasSubstr("3x3x5x2"))));
  EXPECT_THAT([&] { conv2d_nhwc("conv", image, seeded({9, 9, 4, 2}, 1)); },
              ThrowsMessage<Error>(HasSubstr("does not fit")));
  EXPECT_THAT([&] { max_pool2d_nhwc("pool", image, {2, 2}, {.stride = {0}}); },
              ThrowsMessage<Error>(HasSubstr("stride of 0")));
  EXPECT_THAT([&] { reshape("flat", image, {-1, 3}); }, ThrowsMessage<Error>(HasSubstr("1x8x8x4 to -1x3")));
  EXPECT_THAT([&] { add("sum", image, seeded({3}, 1)); }, ThrowsMessage<Error>(HasSubstr("1x8x8x4 with 3")));
  EXPECT_THAT([&] { transpose("t", image, {0, 1, 1, 2}); }, ThrowsMessage<Error>(HasSubstr("each axis")));
}

TEST(OpSpec, BuildsThePipelineThatItNames) {
  const auto shape_of = [](const char* spec) { return ops::pipeline_from_spec(spec).outputs()[0].shape(); };
  EXPECT_THAT(shape_of("depthwise_conv2d_nhwc,input=1x112x112x32,kernel=3x3,stride=1,pad=0,dtype=f16"),
              ElementsAre(1, 110, 110, 32));
  EXPECT_THAT(shape_of("conv2d_nchw,input=1x64x56x56,filters=32,kernel=3,stride=2x1,pad=same"),
              ElementsAre(1, 32, 28, 56));
  EXPECT_THAT(shape_of("conv2d_transpose_nhwc,input=1x8x8x4,filters=2,kernel=3x3,stride=2,pad=1x1x0x1"),
              ElementsAre(1, 16, 15, 2));
  const Pipeline product = ops::pipeline_from_spec("matmul,m=2,n=3,k=4", f16);
  ASSERT_EQ(product.inputs().size(), 2);
  EXPECT_EQ(product.outputs()[0].type(), f16);
}

TEST(OpSpec, MistakesAreNamed) {
  const std::pair<const char*, const char*> mistakes[] = {{"conv", "the operators are conv2d_nhwc"},
                                                          {"matmul,m=2,n=3", "'k' is missing"},
                                                          {"matmul,m=2,n=3,k=4,q=1", "no key 'q'"},
                                                          {"matmul,m=2,m=3", "given twice"},
                                                          {"matmul,m=two,n=3,k=4", "m=two"},
                                                          {"relu,input=3,dtype=f64", "'f64' is not a type"},
                                                          {"conv2d_nhwc,input=8x8,kernel=3,filters=1", "needs 4"},
                                                          {"matmul,m", "not key=value"}};
  for (const auto& mistake : mistakes) {
    EXPECT_THAT([&] { ops::pipeline_from_spec(mistake.first); }, ThrowsMessage<Error>(HasSubstr(mistake.second)));
  }
}

TEST(Bounds, ThatKeepNaNShareTheRecordsOfThoseThatDoNot) {
  const Expr x = placeholder("x", f32, {1})(0);
  const auto print = [](const Expr& e, bool values) {
    ir::Fingerprint fingerprint(values);
    fingerprint.add(e);
    return fingerprint.text();
  };
  EXPECT_EQ(print(ops::clip(x + 1, 0, 6), false), print(clamp(x + 1, 0, 6), false));
  EXPECT_NE(print(ops::clip(x + 1, 0, 6), true), print(clamp(x + 1, 0, 6), true));
}

}  // namespace
}  // namespace weft
