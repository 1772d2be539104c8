// Chains must equal the evaluator, with stand-ins for their fences.

#include <gmock/gmock.h>

#include <array>
#include <map>

#include "autoscheduler/completion.h"
#include "tests/codegen/hopper_emulation.h"
#include "weft/autoschedule.h"
#include "weft/diagnostic.h"
#include "weft/ops.h"

namespace weft::testing {
namespace {

using ::testing::HasSubstr;

const Target chaining{.intrinsics = {"ptx.chain"}, .max_threads = 512, .compute_units = 3};

/// Stages that each read the last backwards, in groups of different sizes. `unchained` has a launch of its own.
Schedule reversals(int unchained = -1) {
  const Axis i{"i", 1500};
  const Param step{"step", i32, 0, 9};
  const Tensor input = placeholder("input", i32, {1500});
  std::vector<Tensor> stages{input};
  for (int k = 0; k < 5; ++k) {
    const Tensor weights = constant("weights", Buffer::random(i32, {1500}, k));
    const Expr value = require(step < 9, stages.back()(1499 - i) * 3 + weights(i) + step, "step " + std::to_string(k));
    stages.push_back(compute("stage" + std::to_string(k), {i}, value));
  }
  Schedule s{Pipeline("reversals", {input}, {stages.back()}, {step})};
  for (int k = 0; k < 5; ++k) {
    Stage stage = s[stages[k + 1]];
    const auto [group, thread] = stage.split(i, std::array{7, 512, 64, 1, 100}[k]);
    stage.bind_groups({group}).bind_threads({thread});
    if (k != unchained) stage.chain();
  }
  return s;
}

TEST(Chain, IsOneLaunchThatIsRightEachTimeAndNamesAFailedCheck) {
  const Schedule s = reversals();
  const Module module = compile(s, chaining);
  ASSERT_EQ(module.state().plan.launches.size(), 1);
  Jit run{emulated_hopper(module)};
  const std::vector<Buffer> inputs = random_inputs(s.pipeline());
  for (const double step : {1, 2}) EXPECT_EQ(run(inputs, {step}), evaluate(s.pipeline(), inputs, {step}));
  EXPECT_THAT([&] { run(inputs, {9}); }, ::testing::ThrowsMessage<Error>(HasSubstr("step 0")));
}

TEST(Chain, HasTheCodeOfARepeatedLayerOnceIfItsTableFits) {
  const Axis i{"i", 700};
  const Tensor input = placeholder("input", i32, {700});
  const Param limit{"limit", i32, 0, 99};
  Tensor data = input;
  for (int k = 0; k < 12; ++k) {
    const Tensor weights = constant("weights", Buffer::random(i32, {700}, k));
    const Tensor limits = constant("limits", Buffer(i32, {1}, {k == 7 ? 50.0 : 99.0}));
    const Expr value = k % 2 == 0 ? data(699 - i) * 3 + weights(i) : data((i + 1) % 700) - weights(i);
    data = compute("stage" + std::to_string(k), {i}, require(limit < limits(0), value, "layer " + std::to_string(k)));
  }
  Schedule s{Pipeline("layers", {input}, {data}, {limit})};
  for (const Tensor& stage : s.pipeline().stages()) {
    const auto [group, thread] = s[stage].split(i, 100);
    s[stage].bind_groups({group}).bind_threads({thread}).chain();
  }
  const std::vector<Buffer> inputs = random_inputs(s.pipeline());
  for (const bool has_room : {true, false}) {
    Target target = chaining;
    if (!has_room) target.constant_bytes = 64;
    const Module module = compile(s, target);
    EXPECT_EQ(module.source().find("switch (") != std::string::npos, has_room);
    Jit run{emulated_hopper(module)};
    for (const double value : {1, 2}) EXPECT_EQ(run(inputs, {value}), evaluate(s.pipeline(), inputs, {value}));
    EXPECT_THAT([&] { run(inputs, {60}); }, ::testing::ThrowsMessage<Error>(HasSubstr("layer 7")));
  }
}

TEST(Chain, FollowsItsLengthsAndUpdatesState) {
  const Extent past{"past", 0, 900}, n{"n", 0, 400};
  const Tensor kept = state("kept", i32, {past}), input = placeholder("input", i32, {n});
  const Axis i{"i", n}, j{"j", past + n}, k{"k", 5};
  const Tensor reversed = compute("reversed", {i}, input(n - 1 - i) * 3);
  const Tensor all = concat("all", {kept, reversed}, 0);
  const Tensor ends = compute("ends", {k}, select(k < past + n, all(k), -1));
  const Tensor out = compute("out", {j}, all(past + n - 1 - j) + ends(j % 5));
  Schedule s{Pipeline("growing", {input}, {out}, {}, {{kept, all}})};
  for (const Tensor& stage : s.pipeline().stages()) {
    const auto [group, thread] = s[stage].split(stage.axes()[0], 100);
    s[stage].bind_groups({group}).bind_threads({thread}).chain();
  }
  const Module module = compile(s, chaining);
  ASSERT_EQ(module.state().plan.launches.size(), 1);
  Jit run{emulated_hopper(module)};
  std::vector<Buffer> expected_state;
  for (const int length : {0, 1, 400, 0, 101}) {
    const std::vector<Buffer> inputs = random_inputs(s.pipeline(), length, {{"n", length}});
    EXPECT_EQ(run(inputs), evaluate(s.pipeline(), inputs, {}, expected_state)) << length;
  }
}

std::ptrdiff_t occurrences(const std::string& text, const std::string& part) {
  std::ptrdiff_t count = 0;
  for (std::size_t at = text.find(part); at != text.npos; at = text.find(part, at + 1)) ++count;
  return count;
}

TEST(Chain, SharesCodeAmongStatesAndRunsIndependentPhasesTogether) {
  constexpr int layers = 5;
  const Axis i{"i", 300};
  const Param refused{"refused", i32, 0, 9};
  const Tensor input = placeholder("input", i32, {300}), shared = constant("shared", Buffer::random(i32, {300}));
  Tensor x = input;
  std::vector<State> kept;
  for (int k = 0; k < layers; ++k) {
    const Tensor old = state("old" + std::to_string(k), i32, {300});
    const Tensor left = compute("left", {i}, x(299 - i) + constant("own", Buffer::random(i32, {300}, k + 1))(i));
    const Tensor right = compute("right", {i}, x((i + 7) % 300) - shared(i));
    kept.push_back({old, compute("next", {i}, old(i) + left(299 - i) - right(i))});
    const Expr limit = constant("limit", Buffer(i32, {300}, std::vector<double>(300, k)))(i);
    x = compute("x", {i}, require(refused != limit, kept.back().next(299 - i) % 1000, "layer " + std::to_string(k)));
  }
  Schedule s{Pipeline("layers", {input}, {x}, {refused}, kept)};
  for (const Tensor& stage : s.pipeline().stages()) {
    const auto [group, thread] = s[stage].split(i, 20);
    s[stage].bind_groups({group}).bind_threads({thread}).chain();
  }
  const Module module = compile(s, chaining);
  const std::string source = module.state().plan.kernels.at(0).source;
  EXPECT_THAT(source, HasSubstr("states[chain_step["));
  EXPECT_LT(occurrences(source, "first = end,"), 2 * layers);
  EXPECT_LT(occurrences(source, "ready = first = end,"), occurrences(source, "first = end,"));

  Jit run{emulated_hopper(module)};
  const std::vector<Buffer> inputs = random_inputs(s.pipeline());
  std::vector<Buffer> expected_state;
  for (int call = 0; call < 2; ++call) EXPECT_EQ(run(inputs, {9}), evaluate(s.pipeline(), inputs, {9}, expected_state));
  EXPECT_THAT([&] { run(inputs, {4}); }, ::testing::ThrowsMessage<Error>(HasSubstr("layer 4")));
}

TEST(Chain, EndsAtAKernelThatIsNotChainedAndIsOffUnlessTheProfileHasIt) {
  const Schedule s = reversals(2);
  const Module module = compile(s, chaining);
  EXPECT_EQ(module.state().plan.launches.size(), 3);
  const std::vector<Buffer> inputs = random_inputs(s.pipeline());
  EXPECT_EQ(Jit(emulated_hopper(module))(inputs, {4}), evaluate(s.pipeline(), inputs, {4}));
  EXPECT_EQ(compile(s, Target{.max_threads = 512}).state().plan.launches.size(), 5);
}

TEST(Chain, ClaimsAllRegistersWhereTheDriverBuildsPtx) {
  EXPECT_THAT(compile(reversals(), Target::named("nvidia-h100")).source(), HasSubstr(".minnctapersm 1"));
  EXPECT_THAT(compile(reversals(), chaining).source(), ::testing::Not(HasSubstr(".minnctapersm")));
}

/// Dense layers of `width` values.
Schedule perceptron(std::int64_t batch, std::int64_t width) {
  const Tensor input = placeholder("input", f32, {batch, width});
  Tensor data = input;
  for (int i = 0; i < 4; ++i)
    data = matmul("layer" + std::to_string(i), data, constant("weights", Buffer(f32, {width, width})));
  return Schedule(Pipeline("perceptron", {input}, {data}));
}

TEST(Chain, IsChosenWhereTheDeviceWouldWaitUnlessItIsMeasuredToBeSlower) {
  const Target target = Target::named("nvidia-h100");
  const auto is_chained = [&](Schedule s, const autoscheduler::TunedLookup& lookup) {
    return autoscheduler::complete_schedule(s, target, lookup).at(0).task.is_chained;
  };
  EXPECT_TRUE(is_chained(perceptron(1, 64), {}));
  EXPECT_FALSE(is_chained(perceptron(65536, 256), {}));

  const Schedule small = perceptron(1, 64);
  const auto measured = [&](double chained, double alone) {
    std::map<std::string, double> times;
    for (const autoscheduler::Choice& choice : autoscheduler::find_choices(small, target)) {
      for (const auto& way : choice.alternatives) {
        for (const autoscheduler::Task& task : way) times[task.key] = task.is_chained ? chained : alone;
      }
    }
    return [times](const std::string& key) { return std::optional(autoscheduler::Tuned{nullptr, times.at(key)}); };
  };
  EXPECT_TRUE(is_chained(small, measured(4, 3)));
  EXPECT_FALSE(is_chained(small, measured(40, 3)));
}

}  // namespace
}  // namespace weft::testing
