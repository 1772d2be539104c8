// Every alternative of a choice computes what the pipeline says, and records decide which one a build takes.

#include "schedules/rewrites/rewrite.h"

#include <gmock/gmock.h>

#include <map>

#include "autoscheduler/partition/launch_price.h"
#include "autoscheduler/spaces/space.h"
#include "autoscheduler/tune/budget.h"
#include "autoscheduler/tune/records.h"
#include "dsl/evaluate.h"
#include "dsl/ops/window.h"
#include "schedules/lower/lower.h"
#include "weft/autoschedule.h"
#include "weft/compile.h"
#include "weft/ops.h"

namespace weft::autoscheduler {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::SizeIs;
using testing::ThrowsMessage;

const Window same{.before = {1}, .after = {1}};

// Less what the test's device may lack.
Target target(std::string_view name = "nvidia-h100") {
  Target result = Target::named(name);
  result.intrinsics = result.extensions = {};
  return result;
}

Tensor weights(const Shape& shape, Type type = f32) {
  return constant("weights", Buffer::random(type, shape, element_count(shape)));
}

Pipeline of(const Shape& shape, const std::function<Tensor(const Tensor&)>& define, Type type = f32) {
  const Tensor input = placeholder("input", type, shape);
  return {"test", {input}, {define(input)}};
}

Tensor layer(const std::string& name, const Tensor& x, int size, int filters, int stride = 1) {
  const Tensor filter = weights({size, size, x.shape().back(), filters}, x.type());
  const Tensor sums = conv2d_nhwc(name + ".sum", x, filter, {{stride}, {}, {size / 2}, {size / 2}});
  return add(name, sums, weights({filters}, x.type()));
}

void expect_near(const Buffer& actual, const Buffer& expected) {
  EXPECT_LE(relative_error(actual, expected), expected.type() == f32 ? 3e-6 : expected.type() == f16 ? 1e-3 : 0);
}

// Evaluates the stages as the schedule now defines them, which needs no device.
void expect_same_values(const Schedule& schedule) {
  const Pipeline& pipeline = schedule.pipeline();
  const std::vector<Buffer> inputs = random_inputs(pipeline);
  std::map<const void*, Buffer> values{{pipeline.inputs()[0].node(), inputs[0]}};
  const ir::BufferOf value_of = [&](const Tensor& t) -> const Buffer& {
    if (!values.contains(t.node()))
      values.emplace(t.node(), ir::evaluate_body(t, t.axes(), schedule.state()[t].definition, value_of));
    return values.at(t.node());
  };
  expect_near(value_of(pipeline.outputs()[0]), evaluate(pipeline, inputs)[0]);
}

// As a build would make it from records in which only the kernels of rewrite `how` are fast.
Schedule favouring(Rewrite how, const Pipeline& pipeline, const Target& device = target()) {
  std::map<std::string, Tuned> records;
  for (const Choice& choice : find_choices(Schedule(pipeline), device)) {
    for (const std::vector<Task>& tasks : choice.alternatives) {
      for (const Task& task : tasks) {
        if (records.contains(task.key)) continue;
        const auto space = make_space(task, device);
        const double microseconds = !task.rewrite ? 100 : task.rewrite->how == how ? 1 : 1000;
        const Schedule best = space->schedule(best_configs(*space, 1)[0]);
        records[task.key] = {[best] { return best.state().trace; }, microseconds};
      }
    }
  }
  Schedule schedule(pipeline);
  complete_schedule(schedule, device, [&](const std::string& key) { return std::optional(records.at(key)); });
  EXPECT_THAT(schedule.to_cpp(), HasSubstr(std::string(".rewrite(Rewrite::") + ir::name_of(how)));
  return schedule;
}

// Through its trace, as a stored schedule is.
void expect_right_in(size_t launches, const Schedule& schedule, const Target& device = target()) {
  const Schedule replayed = Schedule::from_json(schedule.pipeline(), schedule.to_json());
  EXPECT_EQ(ir::kernel_roots(replayed).size(), launches);
  const std::vector<Buffer> inputs = random_inputs(schedule.pipeline());
  expect_near(Jit(compile(replayed, device))(inputs)[0], evaluate(schedule.pipeline(), inputs)[0]);
}

Schedule rewritten(const Pipeline& pipeline, const std::string& stage, Rewrite how) {
  Schedule schedule(pipeline);
  schedule[pipeline.stage(stage)].rewrite(how);
  return schedule;
}

TEST(Winograd, EqualsTheConvolutionWhateverItsEdgesLayoutAndType) {
  for (const Rewrite how : {Rewrite::winograd_2x2, Rewrite::winograd_4x4}) {
    for (const Window& window : {Window{}, same, Window{.before = {0, 2}, .after = {1, 0}}}) {
      for (const Type type : {f32, f16}) {
        const auto last = [&](const Tensor& x) { return conv2d_nhwc("out", x, weights({3, 3, 5, 3}, type), window); };
        const auto first = [&](const Tensor& x) { return conv2d_nchw("out", x, weights({4, 3, 3, 3}, type), window); };
        expect_same_values(rewritten(of({2, 7, 10, 5}, last, type), "out", how));
        expect_same_values(rewritten(of({1, 3, 9, 6}, first, type), "out", how));
      }
    }
  }
}

TEST(Winograd, RunsAsThreeKernelsWithTheEpilogueInTheLast) {
  const Pipeline block =
      of({2, 7, 9, 16}, [](const Tensor& x) { return relu("out", add("residual", layer("conv", x, 3, 16), x)); });
  for (const Rewrite how : {Rewrite::winograd_2x2, Rewrite::winograd_4x4}) expect_right_in(3, favouring(how, block));
}

TEST(Winograd, EveryScheduleOfItsTransformsCompiles) {
  const Pipeline pipeline = of({1, 5, 6, 16}, [](const Tensor& x) { return layer("out", x, 3, 18); });
  for (const Task& task : std::vector(find_choices(Schedule(pipeline), target()).at(0).alternatives.back())) {
    if (!task.has(Trait::held)) continue;
    const auto space = make_space(task, target());
    for (const Config& config : best_configs(*space, 100)) {
      EXPECT_THAT(compile(space->schedule(config), target()).source(), testing::Not(HasSubstr("* 0.0f")));
    }
  }
}

TEST(Rewrite, IsRefusedWhereItDoesNotFit) {
  const auto expect_refused = [](const std::function<Tensor(const Tensor&)>& define, Type type = f32) {
    EXPECT_THAT([&] { rewritten(of({1, 9, 9, 4}, define, type), "out", Rewrite::winograd_2x2); },
                ThrowsMessage<Error>(HasSubstr("Rewrite::winograd_2x2 does not fit stage 'out' [bad-rewrite]")));
  };
  expect_refused([](const Tensor& x) { return conv2d_nhwc("out", x, weights({3, 3, 4, 4}), {.stride = {2}}); });
  expect_refused([](const Tensor& x) { return conv2d_nhwc("out", x, weights({3, 3, 4, 4}), {.dilation = {1, 2}}); });
  expect_refused([](const Tensor& x) { return conv2d_nhwc("out", x, weights({3, 3, 2, 4}), {}, 2); });
  expect_refused([](const Tensor& x) { return conv2d_nhwc("out", x, weights({5, 3, 4, 4})); });
  expect_refused([](const Tensor& x) { return conv2d_nhwc("out", x, weights({3, 3, 4, 4}, i8)); }, i8);
  expect_refused([](const Tensor& x) { return max_pool2d_nhwc("out", x, {3, 3}); });

  Schedule s(of({1, 9, 9, 4}, [](const Tensor& x) { return conv2d_nhwc("out", x, weights({3, 3, 4, 4}), same); }));
  s[s.pipeline().stage("out.padded")].compute_inline();
  const std::string before = s.to_json();
  EXPECT_THAT([&] { s[s.pipeline().stage("out")].rewrite(Rewrite::winograd_2x2); },
              ThrowsMessage<Error>(HasSubstr("'out' was already scheduled")));
  EXPECT_EQ(s.to_json(), before);
}

TEST(ChannelsLast, PadsThreeQuantisedChannelsToFour) {
  const auto stem = [](const Tensor& x) {
    const Tensor sums = ops::convolve("sums", x, weights({3, 3, 3, 8}, i8), {.window = same, .zero_point = 37});
    return requantize("out", sums, {.scales = {0.002}});
  };
  expect_right_in(2, favouring(Rewrite::channels_last, of({1, 6, 7, 3}, stem, i8)));
}

TEST(ChannelsLast, TransposesAroundAConvolutionWithChannelsFirst) {
  const auto conv = [](const Tensor& x) { return relu("out", conv2d_nchw("conv", x, weights({6, 5, 3, 3}), same)); };
  expect_right_in(3, favouring(Rewrite::channels_last, of({2, 5, 6, 7}, conv)));
}

TEST(Merge, AConcatenationOfSiblingsIsOneKernel) {
  const auto fire = [](const Tensor& x) {
    return concat("out", {relu("a", layer("narrow", x, 1, 8)), relu("b", layer("wide", x, 3, 12))}, -1);
  };
  expect_right_in(1, favouring(Rewrite::merge, of({1, 5, 6, 4}, fire)));
  expect_same_values(rewritten(of({1, 5, 6, 4}, fire, f16), "out", Rewrite::merge));
}

TEST(Merge, AStridedShortcutJoinsTheFirstConvolution) {
  const auto block = [](const Tensor& x) {
    const Tensor shortcut = layer("shortcut", x, 1, 6, 2);
    return add("out", shortcut, layer("second", relu("first", layer("conv", x, 3, 6, 2)), 3, 6));
  };
  expect_right_in(2, favouring(Rewrite::merge, of({1, 8, 7, 4}, block)));
}

TEST(Rewrite, WorksBetweenTensorsInImages) {
  const Target phone = target("adreno-740");
  const Pipeline pipeline = of({1, 6, 6, 4}, [](const Tensor& image) {
    const Tensor x = layer("stem", image, 1, 16);
    const Tensor narrow = layer("narrow", x, 1, 16);
    return add("out", narrow, layer("last", layer("wide", x, 3, 16), 1, 16));
  });
  for (const auto& [how, launches] : {std::pair{Rewrite::merge, 3}, {Rewrite::winograd_2x2, 6}}) {
    const Schedule schedule = favouring(how, pipeline, phone);
    EXPECT_THAT(schedule.to_cpp(), HasSubstr("Memory::image"));
    expect_right_in(launches, schedule, phone);
  }
}

TEST(Merge, LeavesOutASiblingThatTakesAResidual) {
  const auto branches = [](const Tensor& x) {
    const Tensor both = add("both", layer("a2", layer("a", x, 1, 4), 3, 4), layer("b2", layer("b", x, 1, 8), 3, 4));
    return add("out", both, layer("shortcut", x, 1, 4));
  };
  const Schedule schedule = favouring(Rewrite::merge, of({1, 5, 5, 4}, branches));
  EXPECT_EQ(ir::kernel_roots(schedule).size(), 4);
  expect_same_values(schedule);
}

TEST(Merge, QuantisedSiblingsKeepTheirOwnScalesAndZeroPoints) {
  const auto branch = [](const std::string& name, const Tensor& x, int zero_point, double scale) {
    const Tensor filter = weights({4, 5 + zero_point % 2}, u8);
    const Axis m{"m", 3}, n{"n", filter.shape()[1]}, k{"k", 4};
    const Expr total = sum({k}, (cast(i32, x(m, k)) - 120) * (cast(i32, filter(k, n)) - zero_point));
    return requantize(name, compute(name + ".sum", {m, n}, total), {.scales = {scale}});
  };
  for (const int other : {130, 77}) {
    const auto both = [&](const Tensor& x) {
      return concat("out", {branch("a", x, 130, 0.004), branch("b", x, other, 0.003)}, -1);
    };
    expect_same_values(rewritten(of({3, 4}, both, u8), "out", Rewrite::merge));
  }
}

TEST(Merge, IsRefusedForWindowsThatDoNotLieOneInAnother) {
  const auto crossed = [](const Tensor& x) {
    return concat("out",
                  {conv2d_nhwc("row", x, weights({1, 3, 4, 4}), {.before = {0, 1}, .after = {0, 1}}),
                   conv2d_nhwc("column", x, weights({3, 1, 4, 4}), {.before = {1, 0}, .after = {1, 0}})},
                  -1);
  };
  EXPECT_THAT([&] { rewritten(of({1, 5, 5, 4}, crossed), "out", Rewrite::merge); },
              ThrowsMessage<Error>(HasSubstr("Rewrite::merge does not fit stage 'out'")));
  EXPECT_THAT(find_choices(Schedule(of({1, 5, 5, 4}, crossed)), target()), SizeIs(2));
}

TEST(Choice, WithNoRecordsWinogradIsTakenOnlyForALargeLayer) {
  const auto launches = [](std::int64_t batch) {
    Schedule s(of({batch, 14, 14, 128}, [](const Tensor& x) { return layer("out", x, 3, 128); }));
    return autoschedule(s, target()).size();
  };
  EXPECT_EQ(launches(1), 1);
  EXPECT_EQ(launches(128), 3);
  EXPECT_EQ(launches(8192), 1) << "its tensors would take 2.4 GB each";
}

TEST(Choice, TheDefaultWayStaysUntilItIsMeasuredAndBeaten) {
  const Pipeline pipeline = of({128, 14, 14, 128}, [](const Tensor& x) { return layer("out", x, 3, 128); });
  const Choice choice = find_promising_choices(Schedule(pipeline), target()).at(0);
  const std::vector<Task>& winograd = choice.alternatives[0];
  ASSERT_THAT(winograd, SizeIs(3));
  Records records;
  const auto record = [&](const Task& task, double microseconds, const char* failure = "") {
    const auto space = make_space(task, target());
    records.trials.push_back({.key = task.key,
                              .target = target().name,
                              .microseconds = microseconds,
                              .failure = failure,
                              .trace = space->schedule(best_configs(*space, 1)[0]).to_json()});
  };
  const auto launches = [&] {
    Schedule schedule(pipeline);
    return complete_from_records(schedule, target(), records, false).size();
  };
  record(find_choices(Schedule(pipeline), target()).at(0).alternatives[0].at(0), 100);
  record(winograd[0], 10);
  record(winograd[1], 10);
  EXPECT_EQ(launches(), 3);
  record(winograd[2], 0, "disconnect");
  EXPECT_EQ(launches(), 3);
  record(winograd[2], 0, "build");
  EXPECT_EQ(launches(), 1);
  record(winograd[2], 200);
  EXPECT_EQ(launches(), 1);
  record(winograd[2], 10);
  EXPECT_EQ(launches(), 3);
}

TEST(Choice, ALaunchCountsOnlyWhereTheDeviceWaitsForIt) {
  const std::vector<Timing> apart_or_fused{{{3, 3}}, {{9.5}}}, short_one{{{3}}}, long_one{{{100}}};
  const LaunchCosts gpu(Target::named("nvidia-h100")), cpu(Target::named("cpu:x86-64"));
  EXPECT_GT(launch_price({apart_or_fused, short_one, short_one, short_one}, gpu), 3.5);
  EXPECT_LT(launch_price({apart_or_fused, short_one, short_one, short_one}, cpu), 3.5);
  EXPECT_LT(launch_price({long_one, {{{10, 10}}, {{21}}}}, gpu), 1);
}

TEST(Choice, AClearLoserGetsNoMoreTrialsAndACloseOneDoes) {
  const Workload workload{.choices = {{{0}, {1, 2}, {3}}}};
  const std::vector<Standing> standings{{100, 5, 0, true}, {120, 2, 0, true}, {90, 2, 0, true}, {108, 5, 0, true}};
  EXPECT_THAT(chances_of_use(workload, standings),
              ElementsAre(1, testing::Lt(0.01), testing::Lt(0.01), testing::Gt(0.5)));
  EXPECT_THAT(count_launches(workload, standings), ElementsAre(1, 0, 0, 0));
}

}  // namespace
}  // namespace weft::autoscheduler
