// Lengths and state from the DSL to a device, with schedules that are as plain as can be.

#include <gmock/gmock.h>

#include "codegen/plan/module.h"
#include "runtime/lengths.h"
#include "tests/support/opencl_shim.h"
#include "weft/ops.h"

namespace weft {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

auto fails_with(const std::string& text) { return ThrowsMessage<Error>(HasSubstr(text)); }

class Lengths : public ::testing::TestWithParam<const char*> {
 protected:
  /// A kernel for each stage, and a group for each point of its first axis.
  Module compiled(const Pipeline& pipeline) const {
    Schedule s{pipeline};
    for (const Tensor& stage : pipeline.stages()) {
      const std::vector<Axis> first(stage.axes().begin(), stage.axes().begin() + std::min(stage.rank(), 1));
      target.is_cpu() ? s[stage].parallel(first) : s[stage].bind_groups(first);
    }
    return compile(s, target);
  }

  Target target = Target::of_device(GetParam());
};

TEST_P(Lengths, OnePlanServesEverySizeAndNamesWhatDoesNotFit) {
  const Extent rows{"rows", 0, 5}, width{"width", 1, 9};
  const Param extra{"extra", i32, 0, 3};
  const Tensor a = placeholder("a", i32, {rows, width}), b = placeholder("b", i32, {width + 1});
  const Axis y{"y", rows}, x{"x", (width + 1) / 2 + Extent(extra)};
  const Pipeline pipeline{"p", {a, b}, {compute("out", {y, x}, a(y, min(2 * x, width - 1)) + b(width))}, {extra}};
  Jit run{compiled(pipeline)};
  const long programs = testing::shim().source_programs + testing::shim().binary_programs;
  for (const auto& [height, columns, more] : {std::tuple(5, 9, 3.0), {0, 4, 1}, {1, 1, 0}, {3, 6, 2}}) {
    const std::vector<Buffer> inputs = random_inputs(pipeline, 1, {{"rows", height}, {"width", columns}});
    const std::vector<Buffer> expected = evaluate(pipeline, inputs, {more});
    EXPECT_THAT(run.output_shapes({inputs[0].shape(), inputs[1].shape()}, {more}), ElementsAre(expected[0].shape()));
    EXPECT_EQ(run(inputs, {more}), expected);
  }
  EXPECT_EQ(testing::shim().source_programs + testing::shim().binary_programs, programs);
  const auto call = [&](const Shape& first, const Shape& second) { run({{i32, first}, {i32, second}}, {0}); };
  EXPECT_THAT([&] { call({6, 2}, {3}); }, fails_with("input 'a' of 'p' has an extent of 6 on axis 0, but 'rows' is"));
  EXPECT_THAT([&] { call({1, 2}, {2}); },
              fails_with("input 'b' of 'p' has an extent of 2 on axis 0, but must have 3 (width + 1), as 'width' is 2 "
                         "in input 'a'"));
}

TEST_P(Lengths, AnOutputReportsItsComputedLength) {
  const Extent n{"n", 0, 9};
  const Tensor x = placeholder("x", i32, {n});
  const Axis k{"k", n};
  const Extent count = computed_length("count", sum({k}, cast(i32, x(k) > 0)), 4);
  const Axis row{"row", 2}, i{"i", count};
  const Pipeline pipeline{"p", {x}, {compute("out", {row, i}, row * 10 + i)}};
  Jit run{compiled(pipeline)};
  EXPECT_THAT(run.output_shapes({{3}}), ElementsAre(Shape{2, 4}));
  EXPECT_EQ(run({{i32, {3}, {1, 0, 1}}})[0], Buffer(i32, {2, 2}, {0, 1, 10, 11}));
  EXPECT_THAT([&] { run({{i32, {5}, {1, 1, 1, 1, 1}}}); }, fails_with("the length 'count' is outside 0 to 4"));
  EXPECT_EQ(run({{i32, {0}}})[0], Buffer(i32, {2, 0}));
}

TEST_P(Lengths, StateFollowsTheEvaluatorAndBelongsToOneInstance) {
  const Extent past{"past", 0, 6}, seq{"seq", 0, 4};
  const Tensor cache = state("cache", i32, {2, past, 3}), calls = state("calls", i32, {1});
  const Tensor keys = placeholder("keys", i32, {2, seq, 3});
  const Tensor all = concat("all", {cache, keys}, 1);
  const Axis h{"h", 2}, t{"t", past + seq}, c{"c", 3}, one{"one", 1};
  const Tensor out = compute("out", {h}, sum({t, c}, all(h, t, c) * (t + 1)) + calls(0));
  const Pipeline pipeline{"p", {keys}, {out}, {}, {{cache, all}, {calls, compute("more", {one}, calls(one) + 1)}}};
  const Module module = compiled(pipeline);
  Jit run{module}, other{module};

  std::vector<Buffer> kept = initial_state(pipeline);
  const auto step = [&](Jit& jit, int length) {
    const std::vector<Buffer> inputs = random_inputs(pipeline, length, {{"seq", length}});
    EXPECT_EQ(jit(inputs), evaluate(pipeline, inputs, {}, kept));
    EXPECT_EQ(jit.read_state(), kept);
  };
  for (const int length : {3, 0, 1}) step(run, length);
  EXPECT_THAT([&] { run(random_inputs(pipeline, 0, {{"seq", 3}})); }, fails_with("but 'past' is from 0 to 6"));
  run.time(random_inputs(pipeline, 0, {{"seq", 1}}));
  EXPECT_EQ(run.read_state(), kept);
  EXPECT_EQ(other.read_state(), initial_state(pipeline));
  other.write_state(kept);
  step(other, 2);
  run.reset_state();
  kept = initial_state(pipeline);
  step(run, 4);
}

TEST_P(Lengths, WorkFollowsTheLengthsAndEqualWeightsAreStoredOnce) {
  const Extent n{"n", 1, 100};
  const Tensor x = placeholder("x", f32, {n, 8});
  const Buffer weights = Buffer::random(f32, {8, 8});
  const Tensor twice = matmul("second", matmul("first", x, constant("a", weights)), constant("b", weights));
  const Axis row{"row", n}, k{"k", n};
  const runtime::Plan plan =
      compiled({"p", {x}, {compute("out", {row}, sum({k}, twice(k, 0) * x(row, 0)))}}).state().plan;
  EXPECT_EQ(plan.constants.size(), 1);
  runtime::Lengths lengths(plan);
  ASSERT_TRUE(lengths.set(0, 3));
  lengths.evaluate();
  EXPECT_EQ(lengths.groups(plan.launches[0]), 3);
  EXPECT_EQ(lengths[plan.launches[0].flops_formula.value()], 2 * 3 * 8 * 8);
  EXPECT_EQ(lengths[plan.launches[2].flops_formula.value()], 2 * 3 * 3);
}

INSTANTIATE_TEST_SUITE_P(OpenCl, Lengths, ::testing::Values(""));
#ifdef WEFT_WITH_LLVM
INSTANTIATE_TEST_SUITE_P(Cpu, Lengths, ::testing::Values("cpu"));
#endif

}  // namespace
}  // namespace weft
