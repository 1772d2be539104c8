#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "autoscheduler/tune/search.h"
#include "benchmarks/refit/fit.h"
#include "weft/autoschedule.h"
#include "weft/ops.h"

namespace weft::refit {
namespace {

using namespace autoscheduler;

Schedule product(int64_t m, int64_t n, int64_t k) {
  const Tensor a = placeholder("a", f32, {m, k}), b = placeholder("b", f32, {k, n});
  return Schedule(Pipeline("product", {a, b}, {matmul("c", a, b)}));
}

/// Trials on a device that runs just as the model of `device` says.
void add_trials(const Task& task, const Target& device, Records& records) {
  const std::unique_ptr<Space> space = make_space(task, device);
  std::mt19937 random(1);
  for (int trials = 0; trials < 16;) {
    Config config;
    for (const Knob& knob : space->knobs()) config.push_back(knob.values[random() % knob.values.size()]);
    const std::optional<Estimate> estimate = space->estimate(config);
    if (!estimate) continue;
    records.trials.push_back({.key = task.key,
                              .target = device.name,
                              .config = name_config(*space, config),
                              .microseconds = 2 + estimate->cycles / 1700});
    ++trials;
  }
}

TEST(Refit, LearnsADeviceWhoseBarriersAreSlow) {
  const Target profile = Target::named("nvidia-h100");
  Target device = profile;
  device.costs["gpu.barrier_latency"] *= 100;
  std::vector<Task> tasks;
  Records records;
  for (const int64_t m : {49, 196, 784}) {
    for (const int64_t k : {96, 512}) {
      tasks.push_back(find_choices(product(m, 256, k), profile)[0].alternatives[0][0]);
      add_trials(tasks.back(), device, records);
    }
  }
  const auto costs = std::make_shared<Costs>(profile);
  const std::vector<Kernel> kernels = measured_kernels(tasks, profile, records, costs);
  ASSERT_EQ(kernels.size(), tasks.size());
  const auto fitted = std::span(kernels).first(5), held_out = std::span(kernels).last(1);
  const Clock clock{2, 1700};
  const Errors before = errors_on(held_out, clock);

  const std::vector<const Cost*> changed = fit(fitted, clock, *costs);
  EXPECT_LT(errors_on(held_out, clock).time, before.time);
  const auto barrier = std::ranges::find(changed, "gpu.barrier_latency", &Cost::name);
  ASSERT_NE(barrier, changed.end());
  EXPECT_GT((*costs)[**barrier], Costs(profile)[**barrier]);
  EXPECT_TRUE(std::ranges::none_of(changed, [](const Cost* cost) { return cost->name.starts_with("cpu"); }));
}

TEST(Costs, BelongToAProfileAndSurviveJson) {
  Target slow = Target::named("nvidia-h100");
  slow.costs["gpu.barrier_latency"] = 1e5;
  const auto default_on = [](const Target& target) {
    Schedule schedule = product(1024, 1024, 1024);
    autoschedule(schedule, Target::from_json(target.to_json()));
    return schedule.to_cpp();
  };
  EXPECT_THAT(default_on(Target::named("nvidia-h100")), ::testing::HasSubstr("Memory::local"));
  EXPECT_NE(default_on(slow), default_on(Target::named("nvidia-h100")));
}

TEST(Costs, AreRefusedIfUnknownOrNotPositive) {
  EXPECT_THAT([] { Costs(Target{.costs = {{"gpu.barier_latency", 3}}}); },
              ::testing::ThrowsMessage<Error>(::testing::HasSubstr("unknown cost 'gpu.barier_latency'")));
  EXPECT_THAT([] { Target::from_json(R"({"costs": {"gpu.barrier_latency": 0}})"); },
              ::testing::ThrowsMessage<Error>(::testing::HasSubstr("above 0 for the cost 'gpu.barrier_latency'")));
}

}  // namespace
}  // namespace weft::refit
