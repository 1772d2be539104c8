// Default schedules fuse a chain of stencils, in tiles that stay small at any kind of edge.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <vector>

#include "autoscheduler/partition/judge.h"
#include "weft/autoschedule.h"
#include "weft/compile.h"

namespace weft::testing {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

Pipeline corners(std::int64_t height, std::int64_t width) {
  const Tensor in = placeholder("in", f32, {3, height, width});
  const Axis y{"y", height}, x{"x", width};
  const auto near = [&](const Tensor& t, int down, int right) {
    return t(clamp(y + down, 0, height - 1), clamp(x + right, 0, width - 1));
  };
  const Tensor gray = compute("gray", {y, x}, 0.3 * in(0, y, x) + 0.6 * in(1, y, x) + 0.1 * in(2, y, x));
  const Tensor dx = compute("dx", {y, x}, near(gray, 0, 1) - near(gray, 0, -1));
  const Tensor dy = compute("dy", {y, x}, near(gray, 1, 0) - near(gray, -1, 0));
  const auto window = [&](const std::string& name, const Tensor& a, const Tensor& b) {
    const Tensor product = compute(name, {y, x}, a(y, x) * b(y, x));
    Expr total = near(product, -1, -1);
    for (int i = 1; i < 9; ++i) total = total + near(product, i / 3 - 1, i % 3 - 1);
    return total;
  };
  const Expr xy = window("xy", dx, dy);
  return {"corners", {in}, {compute("out", {y, x}, window("xx", dx, dx) * window("yy", dy, dy) - xy * xy)}};
}

/// Of each block of 8x8 pixels, down and then across.
Pipeline block_transform(std::int64_t height, std::int64_t width) {
  const Tensor in = placeholder("in", f32, {height, width}), basis = placeholder("basis", f32, {8, 8});
  const Axis y{"y", height}, x{"x", width}, k{"k", 8};
  const Tensor down = compute("down", {y, x}, sum({k}, basis(y % 8, k) * in(y / 8 * 8 + k, x)));
  return {"blocks", {in, basis}, {compute("out", {y, x}, sum({k}, basis(x % 8, k) * down(y, x / 8 * 8 + k)))}};
}

/// The least cost of matching a window of one image to the other. The stages have the offset as their last axis.
Pipeline matching(std::int64_t height, std::int64_t width) {
  const Tensor left = placeholder("left", f32, {height, width}),
               right = placeholder("right", f32, {height, width + 16});
  const Axis y{"y", height}, x{"x", width}, d{"d", 16}, k{"k", 5};
  const Tensor cost = compute("cost", {y, x, d}, abs(left(y, x) - right(y, x + d)));
  const Tensor down = compute("down", {y, x, d}, sum({k}, cost(clamp(y + k - 2, 0, height - 1), x, d)));
  const Tensor window = compute("window", {y, x, d}, sum({k}, down(y, clamp(x + k - 2, 0, width - 1), d)));
  return {"matching", {left, right}, {compute("out", {y, x}, min_over({d}, window(y, x, d)))}};
}

TEST(Stencils, AChainOnAPhotoIsOneKernel) {
  for (const char* target : {"cpu:x86-64-v3", "cpu:aarch64", "nvidia-h100"}) {
    Schedule s{corners(1080, 1920)};
    EXPECT_EQ(autoschedule(s, Target::named(target)).size(), 1U) << target;
    EXPECT_THAT(s.to_cpp(), HasSubstr(".compute_at(out, ")) << target;
  }
}

TEST(Stencils, AChainIsCutOnlyForAClearGain) {
  const auto winner = [](double each_part) {
    const autoscheduler::Timing whole{.microseconds = {1000}, .has_stencil_chain = true};
    const autoscheduler::Timing parts{.microseconds = {each_part, each_part}};
    return autoscheduler::Judge({{whole, parts}}, autoscheduler::LaunchCosts(Target{})).winner(0, 0);
  };
  EXPECT_EQ(winner(450), 0U);
  EXPECT_EQ(winner(350), 1U);
}

TEST(Stencils, ATransformOfSmallBlocksIsAChain) {
  Schedule s{block_transform(1080, 1920)};
  EXPECT_EQ(autoschedule(s, Target::named("cpu:x86-64-v3")).size(), 1U);
}

TEST(Stencils, LanesRunAlongTheRowsEvenIfOffsetsComeLast) {
  Schedule s{matching(480, 640)};
  EXPECT_EQ(autoschedule(s, Target::named("cpu:x86-64-v3")).size(), 1U);
  EXPECT_THAT(s.to_cpp(), Not(HasSubstr("vectorize(d")));
}

TEST(Stencils, AFusedChainMatchesItsDefinition) {
  std::vector<Target> targets{Target::of_device()};
#ifdef WEFT_WITH_LLVM
  targets.push_back(Target::named("cpu"));
#endif
  for (const Pipeline& pipeline : {corners(75, 203), block_transform(72, 200), matching(37, 101)}) {
    const std::vector<Buffer> inputs = random_inputs(pipeline);
    const Buffer expected = evaluate(pipeline, inputs)[0];
    for (const Target& target : targets) {
      Schedule s{pipeline};
      autoschedule(s, target);
      EXPECT_LT(relative_error(Jit{compile(s, target)}(inputs)[0], expected), 1e-5) << pipeline.name() << target.name;
    }
  }
}

TEST(Stencils, ATileStaysSmallAtEveryKindOfEdge) {
  const Tensor in = placeholder("in", f32, {100, 20});
  const Param height{"height", i32, 1, 100};
  const Axis y{"y", 100}, x{"x", 20};
  for (const Expr& next : {99 - abs(98 - y), select(y < 99, y + 1, 98), min(y + 1, height - 1)}) {
    SCOPED_TRACE(to_string(next));
    const Tensor p = compute("p", {y, x}, 3 * in(y, x));
    const Tensor out = compute("out", {y, x}, p(y, x) + p(next, x));
    Schedule s{Pipeline{"edge", {in}, {out}, {height}}};
    const auto [yo, xo, yi, xi] = s[out].tile(y, x, 16, 16);
    s[out].bind_groups({yo, xo}).bind_threads({yi, xi});
    s[p].compute_at(out, xo);
    EXPECT_THAT(to_string(s), ContainsRegex("local memory \\(1[78]x16\\)"));
    Jit run{s};
    const std::vector<Buffer> inputs = random_inputs(s.pipeline());
    for (const double rows : {1, 37, 100})
      EXPECT_LT(relative_error(run(inputs, {rows})[0], evaluate(s.pipeline(), inputs, {rows})[0]), 1e-6) << rows;
  }
}

TEST(Stencils, ACostlyTableIsStored) {
  const Tensor in = placeholder("in", u8, {480, 640});
  const Param gamma{"gamma", f32, 0.1, 5};
  const Axis y{"y", 480}, x{"x", 640}, level{"level", 256};
  const Tensor curve = compute("curve", {level}, cast(u8, pow(cast(f32, level) / 255, gamma) * 255));
  for (const char* target : {"cpu:x86-64-v3", "adreno-740"}) {
    Schedule s{Pipeline{"tone", {in}, {compute("out", {y, x}, curve(in(y, x)))}, {gamma}}};
    EXPECT_EQ(autoschedule(s, Target::named(target)).size(), 2U) << target;
    EXPECT_THAT(s.to_cpp(), Not(HasSubstr("compute_inline"))) << target;
  }
}

}  // namespace
}  // namespace weft::testing
