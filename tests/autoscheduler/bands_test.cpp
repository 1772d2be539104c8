// Default schedules for pipelines with run-time extents and state, and the bands that they cut a range into.

#include "autoscheduler/partition/bands.h"

#include <gmock/gmock.h>

#include <cmath>
#include <map>
#include <random>
#include <set>

#include "autoscheduler/completion.h"
#include "autoscheduler/spaces/nearby_lengths.h"
#include "codegen/plan/module.h"
#include "dsl/lengths.h"
#include "runtime/lengths.h"
#include "schedules/bands.h"
#include "schedules/lower/lower.h"
#include "schedules/rewrites/rewrite.h"
#include "weft/autoschedule.h"
#include "weft/ops.h"

namespace weft::autoscheduler {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using Lengths = std::map<std::string, std::int64_t>;

const Window same{.before = {1}, .after = {1}};

Tensor weights(const Shape& shape, Type type = f32) { return constant("weights", Buffer::random(type, shape, 3)); }

/// The quickest to run here.
Target host() { return Target::named(WEFT_TEST_TARGET); }

Schedule by_default(const Pipeline& pipeline, const Target& target) {
  Schedule schedule(pipeline);
  autoschedule(schedule, target);
  return schedule;
}

/// The calls follow one another, with the state that each leaves.
void expect_right(const Schedule& schedule, const Target& target, const std::vector<Lengths>& calls) {
  const Pipeline& pipeline = schedule.pipeline();
  Jit run(compile(schedule, target));
  std::vector<Buffer> state;
  for (const Lengths& lengths : calls) {
    SCOPED_TRACE(::testing::PrintToString(lengths));
    const std::vector<Buffer> inputs = random_inputs(pipeline, 1, lengths);
    const std::vector<Buffer> expected = evaluate(pipeline, inputs, {}, state), actual = run(inputs);
    for (size_t i = 0; i < expected.size(); ++i) {
      ASSERT_EQ(actual[i].shape(), expected[i].shape());
      EXPECT_LE(relative_error(actual[i], expected[i]), 1e-5);
    }
  }
}

/// Runs on the host, and is proved for a GPU and a phone.
void check_defaults(const Pipeline& pipeline, const std::vector<Lengths>& calls) {
  expect_right(by_default(pipeline, host()), host(), calls);
  for (const char* name : {"nvidia-h100", "adreno-740"})
    compile(by_default(pipeline, Target::named(name)), Target::named(name));
}

Pipeline dense_layer(std::int64_t most_rows, std::int64_t terms, std::int64_t columns, Type type = f32) {
  const Tensor x = placeholder("x", type, {Extent("rows", 0, most_rows), terms});
  return {"dense", {x}, {dense("out", x, weights({columns, terms}, type))}};
}

TEST(Lengths, EveryDimensionOfAPoolMayVary) {
  const Extents extents{Extent("n", 1, 5), Extent("h", 6, 10), Extent("w", 5, 9), Extent("c", 3, 7)};
  const Tensor x = placeholder("x", f32, extents);
  check_defaults({"pool", {x}, {max_pool2d_nhwc("out", x, {3, 2})}}, {{}, {{"n", 2}, {"h", 7}, {"w", 5}, {"c", 3}}});
}

Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values) {
  const Tensor scores = matmul("scores", queries, transpose("keys.t", keys, {0, 2, 1}));
  return matmul("mixed", softmax("shares", scores), values);
}

std::vector<std::int64_t> limits_of(const Extents& extents) {
  const Tensor x = placeholder("x", f32, extents);
  std::vector<std::int64_t> limits;
  for (const Band& band : find_bands(Schedule({"relu", {x}, {relu("out", x)}}), {})) limits.push_back(band.limit);
  return limits;
}

TEST(Lengths, AttentionOverABatch) {
  const Extent batch{"batch", 1, 3}, seq{"seq", 0, 40};
  const Tensor x = placeholder("x", f32, {batch, seq, 8});
  const Pipeline pipeline{"attention", {x}, {attention(dense("queries", x, weights({8, 8})), x, x)}};
  check_defaults(pipeline, {{{"batch", 1}, {"seq", 1}}, {{"seq", 0}}, {{"batch", 2}, {"seq", 7}}, {}});
  // The queries, and the attention.
  EXPECT_EQ(ir::kernel_roots(by_default(pipeline, host())).size(), 2);
}

TEST(Lengths, ConvolutionsOfAnyImage) {
  const Tensor x = placeholder("x", f32, {1, Extent("height", 1, 14), Extent("width", 1, 11), 4});
  const Tensor first = relu("relu", conv2d_nhwc("first", x, weights({3, 3, 4, 8}), same));
  const Tensor both = concat("both", {first, depthwise_conv2d_nhwc("near", x, weights({3, 3, 4, 1}), same)}, 3);
  const Pipeline pipeline{"net", {x}, {max_pool2d_nhwc("out", both, {2, 2}, {.stride = {2}})}};
  check_defaults(pipeline, {{{"height", 1}, {"width", 1}}, {{"height", 5}, {"width", 3}}, {}});
  const Schedule on_phone = by_default(pipeline, Target::named("adreno-740"));
  EXPECT_EQ(on_phone.state()[both].placement, ir::Placement::in_place);
  EXPECT_EQ(on_phone.state()[both].memory, Memory::image);
}

TEST(Lengths, EachRewriteCarriesThem) {
  const Tensor x = placeholder("x", f32, {1, Extent("height", 0, 9), Extent("width", 1, 7), 18});
  const auto layer = [&](const char* name, std::int64_t side, const Window& window) {
    return conv2d_nhwc(name, x, weights({side, side, 18, 16}), window);
  };
  const Pipeline pipeline{"net", {x}, {add("out", layer("wide", 3, same), layer("narrow", 1, {}))}};
  for (const Rewrite how : {Rewrite::winograd_2x2, Rewrite::channels_last, Rewrite::merge}) {
    SCOPED_TRACE(ir::name_of(how));
    Schedule schedule(pipeline);
    schedule[pipeline.stage("wide")].rewrite(how, std::vector(how == Rewrite::merge, pipeline.stage("narrow")));
    for (const Tensor& stage : ir::kernel_roots(schedule)) {
      Stage loops = schedule[stage];
      host().is_cpu() ? loops.parallel({}) : loops.bind_groups(stage.axes());
    }
    expect_right(schedule, host(), {{{"height", 0}}, {{"height", 3}, {"width", 1}}, {}});
  }
}

TEST(Lengths, AComputedOneSizesLaterKernels) {
  const Axis i{"i", 20};
  const Tensor x = placeholder("x", f32, {20, 6});
  const Axis row{"row", computed_length("kept", sum({i}, cast(i32, x(i, 0) > 0)), 20)}, c{"c", 6};
  const Tensor first = compute("first", {row, c}, x(row, c));
  const Tensor scores = softmax("scores", dense("dense", first, weights({5, 6})), 0);
  check_defaults({"some", {x}, {scores}}, {{}});
}

TEST(Lengths, EmptyTensorsTakeNoKernel) {
  const Tensor none = placeholder("none", f32, {0, 4}), x = placeholder("x", f32, {3, 4});
  const Tensor idle = dense("idle", none, weights({4, 4}));
  const Pipeline pipeline{"empty", {none, x}, {softmax("out", concat("all", {idle, x}, 0)), idle}};
  check_defaults(pipeline, {{}});
  EXPECT_EQ(ir::kernel_roots(by_default(pipeline, host())).size(), 1);
}

TEST(Lengths, ACacheIsUpdatedAndReadWhereItLies) {
  const Extent past{"past", 0, 48}, seq{"seq", 1, 16};
  const Tensor cache = state("cache", f32, {2, past, 8}), x = placeholder("x", f32, {2, seq, 8});
  const Tensor all = concat("all", {cache, dense("keys", x, weights({8, 8}))}, 1);
  const Pipeline pipeline{"step", {x}, {attention(x, all, all)}, {}, {{cache, all}}};
  check_defaults(pipeline, {{{"seq", 11}}, {{"seq", 1}}, {{"seq", 1}}, {{"seq", 16}}});
  for (const Target& target : {host(), Target::named("nvidia-h100"), Target::named("adreno-740")}) {
    const Schedule whole = by_default(pipeline, target);
    for (const Schedule* schedule : ir::with_bands(whole)) {
      EXPECT_TRUE(ir::lower_state_copies(*schedule, target).empty());
      EXPECT_TRUE(ir::lower(*schedule, all, target).update.has_value());
      EXPECT_LE(ir::kernel_roots(*schedule).size(), 5) << "fewer, where the attention is fused";
    }
  }
}

TEST(Lengths, ASampleOfEachSpaceCompiles) {
  const auto attends = [](Type type) {
    const Tensor x = placeholder("x", type, {2, Extent("seq", 1, 200), 32});
    return Pipeline{"attention", {x}, {attention(x, x, x)}};
  };
  const Target gpu = Target::named("nvidia-h100");
  std::mt19937 random(7);
  for (const auto& [pipeline, target] : {std::pair{dense_layer(2048, 128, 1040, f16), gpu},
                                         {dense_layer(300, 256, 258, i8), gpu},
                                         {dense_layer(300, 256, 258, i8), host()},
                                         {attends(f16), gpu},
                                         {attends(f32), host()}}) {
    const Band band = find_bands(Schedule(pipeline), target)[0];
    for (const Choice& choice : find_choices(band.schedule, target, band.typical)) {
      for (const std::vector<Task>& tasks : choice.alternatives) {
        if (tasks[0].is_chained || tasks[0].rewrite) continue;
        const auto space = make_space(tasks[0], target);
        const std::vector<Config> configs = best_configs(*space, 400);
        for (int i = 0; i < 4; ++i) {
          const Schedule schedule = space->schedule(configs[random() % configs.size()]);
          EXPECT_NO_THROW(compile(schedule, target)) << tasks[0].label << "\n" << schedule.to_cpp();
        }
      }
    }
  }
}

TEST(Lengths, KeysTellRangesFormulasAndBandsApart) {
  const auto key = [](const std::function<Extents(const Extent&)>& shape, std::int64_t least, std::int64_t typical) {
    const Extent n{"n", least, 16};
    const Tensor sizes = placeholder("sizes", f32, {n}), x = placeholder("x", f32, shape(n));
    const Schedule schedule({"relu", {sizes, x}, {relu("out", x)}});
    return find_choices(schedule, {}, {{ir::as_length(n).get(), typical}}).at(0).alternatives[0][0].key;
  };
  const auto twice = [](const Extent& n) { return Extents{2 * n}; };
  const std::set<std::string> keys{key(twice, 1, 5),
                                   key(twice, 1, 5),
                                   key(twice, 2, 5),
                                   key(twice, 1, 9),
                                   key([](const Extent& n) { return Extents{n + 16}; }, 1, 5),
                                   key([](const Extent&) { return Extents{32}; }, 1, 5)};
  EXPECT_EQ(keys.size(), 5);
}

TEST(Bands, AreFewAndGeometric) {
  EXPECT_THAT(limits_of({8, 256}), ElementsAre(0));
  EXPECT_THAT(limits_of({Extent("n", 100, 200)}), ElementsAre(0));
  EXPECT_THAT(limits_of({Extent("seq", 1, 512)}), ElementsAre(0, 1, 8, 64));
  EXPECT_THAT(limits_of({Extent("batch", 1, 8), Extent("seq", 1, 256)}), ElementsAre(0, 1, 32, 256));
  EXPECT_THAT(limits_of({Extent("height", 1, 2160), Extent("width", 1, 3840)}), ElementsAre(0, 16200, 129600, 1036800));
}

TEST(Bands, HaveShorterTypicalCallsOnACpu) {
  const auto size = [](const char* target) {
    return find_bands(Schedule(dense_layer(2048, 8, 8)), Target::named(target))[0].size;
  };
  EXPECT_NEAR(size("cpu:x86-64"), std::sqrt(257 * 2048), 1);
  EXPECT_NEAR(size("nvidia-h100"), 0.58 * 2048, 10);
}

TEST(Bands, TakeTilesThatSuitOtherLengthsToo) {
  const Target target = Target::named("nvidia-h100");
  const Band band = find_bands(Schedule(dense_layer(2048, 1536, 384)), target)[0];
  const Task task = find_choices(band.schedule, target, band.typical)[0].alternatives[0][0];
  const Config for_one = best_configs(*make_space(task, target), 1)[0];
  const Config for_all = best_configs(*make_space_for_nearby_lengths(task, target), 1)[0];
  double logarithms = 0;
  for (std::int64_t rows = 700; rows <= 2048; rows += 37) {
    const auto space = make_space(at_lengths(task, {{task.lengths.begin()->first, rows}}), target);
    logarithms += std::log(space->estimate(for_all).value().cycles / space->estimate(for_one).value().cycles);
  }
  EXPECT_LT(logarithms, 0);
}

TEST(Bands, ACallRunsTheFirstThatItFits) {
  const Pipeline pipeline = dense_layer(40, 4, 4);
  const Tensor out = pipeline.outputs()[0];
  Schedule schedule(pipeline);
  const auto split_rows = [&](Schedule& s, int size) {
    const Axis groups = s[out].split(out.axes()[0], size)[0];
    host().is_cpu() ? s[out].parallel({groups}) : s[out].bind_groups({groups});
  };
  split_rows(schedule.band({"rows"}, 2), 1);
  split_rows(schedule.band({"rows"}, 9), 3);
  split_rows(schedule, 10);
  const Schedule replayed = Schedule::from_json(pipeline, schedule.to_json());
  EXPECT_EQ(replayed.to_cpp(), schedule.to_cpp());
  EXPECT_THAT(replayed.to_cpp(), HasSubstr("{\n  Schedule& band = s.band({\"rows\"}, 9);\n  Tensor out = band."));

  const runtime::Plan plan = compile(replayed, host()).state().plan;
  const auto groups_at = [&](std::int64_t rows) {
    runtime::Lengths lengths(plan);
    lengths.set(0, rows);
    lengths.evaluate();
    std::vector<std::uint64_t> groups;
    for (const runtime::Launch& launch : plan.launches) groups.push_back(lengths.groups(launch));
    return groups;
  };
  EXPECT_THAT(groups_at(2), ElementsAre(0, 2, 0));
  EXPECT_THAT(groups_at(3), ElementsAre(0, 0, 1));
  EXPECT_THAT(groups_at(9), ElementsAre(0, 0, 3));
  EXPECT_THAT(groups_at(10), ElementsAre(1, 0, 0));
  expect_right(replayed, host(), {{{"rows", 0}}, {{"rows", 2}}, {{"rows", 9}}, {{"rows", 10}}, {}});
}

TEST(Bands, BadOnesAreRefused) {
  Schedule schedule(dense_layer(40, 4, 4));
  EXPECT_THAT([&] { schedule.band({"seq"}, 4); }, ThrowsMessage<Error>(HasSubstr("no length 'seq'")));
  EXPECT_THAT([&] { schedule.band({"rows"}, 0); }, ThrowsMessage<Error>(HasSubstr("at least 1")));
  Schedule& band = schedule.band({"rows"}, 4);
  band.band({"rows"}, 2);
  EXPECT_THAT([&] { compile(schedule, {}); }, ThrowsMessage<Error>(HasSubstr("bands of its own")));
  band = Schedule(dense_layer(40, 4, 4));
  EXPECT_THAT([&] { compile(schedule, {}); }, ThrowsMessage<Error>(HasSubstr("another pipeline")));
}

TEST(Bands, ThoseOfTheUserAreCompleted) {
  Schedule schedule(dense_layer(40, 4, 4));
  schedule.band({"rows"}, 3);
  EXPECT_EQ(autoschedule(schedule, host()).size(), 2);
  ASSERT_EQ(schedule.state().bands.size(), 1);
  EXPECT_EQ(schedule.state().bands[0].limit, 3);
  expect_right(schedule, host(), {{{"rows", 3}}, {{"rows", 4}}});
}

TEST(Bands, ShareOnePackingOfLargeWeights) {
  for (const auto& [target, type] : {std::pair{host(), f32},
                                     {Target::named("nvidia-h100"), f32},
                                     {Target::named("nvidia-h100"), f16},
                                     {Target::named("adreno-740"), f32}}) {
    SCOPED_TRACE(target.name + " " + to_string(type));
    const Schedule schedule = by_default(dense_layer(512, 128, 258, type), target);
    EXPECT_FALSE(schedule.state().bands.empty());
    EXPECT_EQ(compile(schedule, target).state().plan.constants.size(), 1);
  }
  expect_right(by_default(dense_layer(64, 128, 130), host()), host(), {{{"rows", 1}}, {{"rows", 7}}, {{"rows", 13}}});
  const Target portable = Target::named("opencl");
  expect_right(by_default(dense_layer(6, 128, 130), portable), portable, {{{"rows", 1}}, {{"rows", 5}}});
}

TEST(Bands, TakeOneRewriteOfLargeWeightsOrNone) {
  const Tensor x = placeholder("x", f32, {1, Extent("height", 1, 64), Extent("width", 1, 64), 32});
  Schedule schedule({"layer", {x}, {conv2d_nhwc("out", x, weights({3, 3, 32, 32}), same)}});
  std::set<std::string> rewrites;
  for (const ScheduledKernel& kernel : complete_schedule(schedule, host(), {}))
    rewrites.insert(kernel.task.rewrite ? ir::name_of(kernel.task.rewrite->how) : "none");
  EXPECT_THAT(rewrites, ElementsAre("none", "winograd_4x4"));
  expect_right(schedule, host(), {{{"height", 1}, {"width", 1}}, {{"height", 5}, {"width", 14}}});
}

}  // namespace
}  // namespace weft::autoscheduler
