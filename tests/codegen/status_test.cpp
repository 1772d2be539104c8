// Checks in generated code, and how a run reports one that fails. The property test looks for false alarms.

#include <gmock/gmock.h>

#include <cmath>
#include <functional>
#include <optional>

#include "codegen/plan/module.h"
#include "dsl/ir.h"
#include "runtime/executable.h"
#include "runtime/opencl/api.h"
#include "runtime/timing.h"
#include "tests/support/opencl_shim.h"
#include "weft/autoschedule.h"
#include "weft/runtime.hpp"

namespace weft {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;

constexpr int size = 37;

/// Three launches, of which the first two share a kernel: x * 2 and x * 4 as halves, and then a row of those.
struct Chain {
  Chain() {
    const auto doubled = [&](const Tensor& source, const std::string& name) {
      return compute(name, {i}, ir::make_narrowing(cast(f32, source(i)) * 2, name + " overflows"));
    };
    stages = {compute("copy", {i}, cast(f16, x(i)))};
    for (const char* name : {"first", "second"}) stages.push_back(doubled(stages.back(), name));
    const Expr picked = cast(f32, stages.back()(clamp(ids(i), 0, size - 1)));
    stages.push_back(compute("out", {i}, require(ids(i) >= 0 && ids(i) < size, picked, "bad index")));
  }

  Module compiled(const Target& target) const {
    Schedule s{Pipeline{"chain", {x, ids}, {stages.back()}}};
    for (const Tensor& stage : stages) {
      const auto [outer, lane] = s[stage].split(i, 4);
      s[stage].vectorize(lane);
      target.is_cpu() ? s[stage].parallel({outer}) : s[stage].bind_groups({outer});
    }
    return compile(s, target);
  }

  /// Ones, but for one element; and the indices in order, but for the same one.
  static std::vector<Buffer> inputs(double value = 1, double index = 0, int position = 5) {
    std::vector<Buffer> buffers{Buffer(f32, {size}, std::vector<double>(size, 1)), Buffer(i32, {size})};
    for (int at = 0; at < size; ++at) buffers[1].set(at, at);
    buffers[0].set(position, value);
    buffers[1].set(position, index);
    return buffers;
  }

  Axis i{"i", size};
  Tensor x = placeholder("x", f32, {size});
  Tensor ids = placeholder("ids", i32, {size});
  std::vector<Tensor> stages;
};

class Status : public ::testing::TestWithParam<const char*> {
 protected:
  static auto fails_with(const char* message) { return ThrowsMessage<Error>(HasSubstr(message)); }

  Jit automatic(const Pipeline& pipeline) const {
    Schedule s{pipeline};
    autoschedule(s, target);
    return Jit{compile(s, target)};
  }

  Target target = Target::named(GetParam());
};

TEST_P(Status, NamesTheEarliestFailureAndRecovers) {
  const Module module = Chain().compiled(target);
  EXPECT_EQ(module.state().plan.kernels.size(), 3) << "messages do not keep kernels apart";
  Jit run{module};
  for (const int position : {5, size - 1}) {
    EXPECT_THAT([&] { run(Chain::inputs(-32768, -1, position)); }, fails_with("first overflows"));
    EXPECT_THAT([&] { run(Chain::inputs(16384, -1, position)); }, fails_with("second overflows"));
    EXPECT_THAT([&] { run(Chain::inputs(1, size, position)); }, fails_with("bad index [failed-check]"));
    EXPECT_EQ(run(Chain::inputs(16376, position, position))[0].get(position), 65504);
  }
}

TEST_P(Status, WhatWasNotFiniteOrWasCastByTheUserIsNoOverflow) {
  Jit run{Chain().compiled(target)};
  EXPECT_EQ(run(Chain::inputs(-INFINITY, 5))[0].get(5), -INFINITY);
  EXPECT_EQ(run(Chain::inputs(1e6, 5))[0].get(5), INFINITY);
  EXPECT_TRUE(std::isnan(run(Chain::inputs(NAN, 5))[0].get(5)));
}

TEST_P(Status, OnlyRoundingsOfOneKindStandInForEachOther) {
  const Axis i{"i", 2};
  const Tensor x = placeholder("x", f32, {2});
  const Tensor y = placeholder("y", f32, {2});
  const Expr checked_first = cast(f16, max(ir::make_narrowing(x(i), "x overflows"), 0));
  const Expr checked_last = ir::make_narrowing(max(cast(f16, y(i)), 0), "y overflows");
  Jit run = automatic({"roundings", {x, y}, {compute("out", {i}, checked_first + checked_last)}});
  const Buffer small(f32, {2}, {1, 65519}), large(f32, {2}, {1, 65520});
  EXPECT_THAT([&] { run({large, small}); }, fails_with("x overflows"));
  EXPECT_EQ(run({small, large})[0].get(1), INFINITY);
}

TEST_P(Status, AProductChecksItsOperandsAndItsResult) {
  const Axis m{"m", 19}, n{"n", 21}, k{"k", 35};
  const Tensor a = placeholder("a", f32, {19, 35});
  const Tensor b = constant("b", Buffer(f16, {35, 21}, std::vector<double>(size_t{35} * 21, 2)));
  const Expr total = sum({k}, ir::make_narrowing(a(m, k), "a overflows") * b(k, n));
  Jit run = automatic({"product", {a}, {compute("c", {m, n}, ir::make_narrowing(total, "c overflows"))}});
  const auto with_last = [&](double value) {
    Buffer values(f32, a.shape());
    values.set(values.size() - 1, value);
    return run({values})[0];
  };
  EXPECT_THAT([&] { with_last(1e5); }, fails_with("a overflows"));
  EXPECT_THAT([&] { with_last(4e4); }, fails_with("c overflows"));
  EXPECT_EQ(with_last(1e3).get(19 * 21 - 1), 2e3);
}

// On x86, LLVM would make these a maximum of halves, and that a call to the C library.
TEST_P(Status, OneHalfMayBeCompared) {
  const Tensor x = placeholder("x", f16, {1});
  const Expr value = x(0);
  Jit run =
      automatic({"relu", {x}, {compute("high", {}, max(value, 0)), compute("low", {}, select(value < 1, value, 1))}});
  const std::vector<Buffer> results = run({Buffer(f16, {1}, {-3})});
  EXPECT_EQ(std::pair(results[0].get(0), results[1].get(0)), std::pair(0.0, -3.0));
}

#ifdef WEFT_WITH_LLVM
INSTANTIATE_TEST_SUITE_P(Cpu, Status, ::testing::Values("cpu"));
#endif
INSTANTIATE_TEST_SUITE_P(OpenCl, Status, ::testing::Values("opencl"));

class QueuedRuns : public ::testing::Test {
 protected:
  weft_status call(weft_status (*function)(weft_model*, const weft_arguments*), const std::vector<Buffer>& inputs) {
    const DLTensor from[] = {runtime::host_tensor(plan.inputs[0], inputs[0].bytes().data()),
                             runtime::host_tensor(plan.inputs[1], inputs[1].bytes().data())};
    const DLTensor to = runtime::host_tensor(plan.outputs[0], result.data());
    const weft_arguments arguments{from, 2, &to, 1, nullptr, 0};
    return function(model->get(), &arguments);
  }
  void load() { model.emplace(*context, stored.data(), stored.size()); }
  void SetUp() override { load(); }
  void TearDown() override {
    model.reset();
    context.reset();
    EXPECT_EQ(testing::shim().live_objects, live_objects);
  }

  long live_objects = testing::shim().live_objects;
  runtime::Plan plan = Chain().compiled(Target{}).state().plan;
  runtime::Bytes stored = serialize_plan(plan);
  std::vector<Buffer> good = Chain::inputs(), bad = Chain::inputs(1, -1);
  std::vector<float> result = std::vector<float>(size);
  std::optional<rt::Context> context{std::in_place};
  std::optional<rt::Model> model;
};

TEST_F(QueuedRuns, AFailureOutlastsLaterRunsAndItsModel) {
  cl_int created = CL_SUCCESS;
  cl_event gate = clCreateUserEvent(context->cl_context(), &created);
  const runtime::Handle<cl_mem> sink(clCreateBuffer(context->cl_context(), 0, sizeof created, nullptr, &created));
  clEnqueueWriteBuffer(context->cl_queue(), sink.get(), CL_FALSE, 0, sizeof created, &created, 1, &gate, nullptr);
  for (const auto* inputs : {&good, &good, &bad, &good}) ASSERT_EQ(call(weft_model_enqueue, *inputs), WEFT_OK);
  EXPECT_EQ(weft_context_status(context->get()), WEFT_OK) << "nothing has run";
  model.reset();
  clSetUserEventStatus(gate, CL_COMPLETE);
  clReleaseEvent(gate);
  EXPECT_EQ(weft_context_finish(context->get()), WEFT_CHECK_FAILED);
  EXPECT_STREQ(weft_last_error(), "bad index");
  EXPECT_EQ(weft_context_finish(context->get()), WEFT_OK);
}

TEST_F(QueuedRuns, AnApplicationThatWaitsForItselfIsToldOnce) {
  const std::function<weft_status()> ways[] = {
      [&] { return weft_context_status(context->get()); }, [&] { return weft_model_status(model->get()); },
      [&] { return call(weft_model_enqueue, good); }, [&] { return call(weft_model_run, good); }};
  for (const auto& ask : ways) {
    ASSERT_EQ(call(weft_model_enqueue, bad), WEFT_OK);
    clFinish(context->cl_queue());
    EXPECT_EQ(ask(), WEFT_CHECK_FAILED);
    EXPECT_EQ(ask(), WEFT_OK);
    EXPECT_EQ(weft_context_finish(context->get()), WEFT_OK);
  }
}

TEST_F(QueuedRuns, TheWordCostsNoWait) {
  const long waits = testing::shim().waits;
  EXPECT_EQ(call(weft_model_enqueue, good), WEFT_OK);
  EXPECT_EQ(call(weft_model_run, good), WEFT_OK);
  EXPECT_EQ(testing::shim().waits - waits, 1);
}

TEST_F(QueuedRuns, ReplayedLaunchesAndADividedArenaReportToo) {
  plan.may_replay = true;
  stored = serialize_plan(plan);
  load();
  for (const auto* inputs : {&good, &good, &bad, &good})
    EXPECT_EQ(call(weft_model_run, *inputs), inputs == &bad ? WEFT_CHECK_FAILED : WEFT_OK);

  const testing::ScopedFaults small_buffers({.buffer_bytes = 2 * runtime::buffer_alignment});
  context.emplace();
  load();
  for (const auto& [value, message] : {std::pair{32768, "first overflows"}, {16384, "second overflows"}}) {
    EXPECT_EQ(call(weft_model_run, Chain::inputs(value)), WEFT_CHECK_FAILED);
    EXPECT_STREQ(weft_last_error(), message);
  }
  EXPECT_EQ(call(weft_model_run, good), WEFT_OK);
  EXPECT_EQ(result, std::vector<float>(size, 4));
}

TEST_F(QueuedRuns, TimingGoesOnWhateverTheWordHolds) {
  runtime::Executable executable(runtime::Context::create(), plan);
  const DLTensor from[] = {runtime::host_tensor(plan.inputs[0], bad[0].bytes().data()),
                           runtime::host_tensor(plan.inputs[1], bad[1].bytes().data())};
  const DLTensor to = runtime::host_tensor(plan.outputs[0], result.data());
  executable.bind({from, {&to, 1}});
  EXPECT_EQ(time_runs(executable, {.runs = 2}).size(), 2);
  EXPECT_EQ(time_launches(executable).size(), plan.launches.size());
  EXPECT_THAT([&] { executable.report_failed_check(); }, ThrowsMessage<runtime::Error>(HasSubstr("bad index")));
}

TEST(Offsets, NeedLongIntegersOnlyInAnArenaOfOver4GiB) {
  EXPECT_THAT(Chain().compiled(Target{}).source(), Not(HasSubstr("long")));
  const Axis row{"row", 1 << 20}, column{"column", 1 << 10};
  const Tensor x = placeholder("x", f32, {1 << 10});
  const Tensor large = compute("large", {row, column}, x(column));
  const Tensor out = compute("out", {column}, large(5, column));
  Schedule s{Pipeline{"large", {x}, {out}}};
  s[large].bind_groups({row});
  s[out].bind_groups({column});
  EXPECT_THAT(compile(s, Target{}).source(), HasSubstr("ulong large_offset"));
}

}  // namespace
}  // namespace weft
