// Lengths and state through the C ABI, on plans written by hand.

#include <gmock/gmock.h>

#include <cstring>
#include <functional>

#include "runtime/cpu/memory.h"
#include "runtime/executable.h"
#include "runtime/lengths.h"
#include "tests/fuzz/seeds.h"
#include "tests/runtime/growing_plan.h"
#include "tests/support/opencl_shim.h"
#include "weft/runtime.hpp"

namespace weft::runtime {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::ThrowsMessage;
using namespace weft::testing;
using Floats = std::vector<float>;

rt::Model load(const rt::Context& context, const Plan& plan) {
  const Bytes bytes = serialize_plan(plan);
  return {context, bytes.data(), bytes.size()};
}

auto fails_with(const std::string& text) { return ThrowsMessage<rt::Error>(HasSubstr(text)); }

class Growing : public ::testing::Test {
 protected:
  /// Appends two rows, and returns the totals.
  static Floats step(rt::Model& model, const Floats& x, bool waits = true, rt::Context* context = nullptr) {
    const Shape shape{2, std::ssize(x) / 2};
    const std::vector<DLTensor> inputs{rt::host_tensor(model.inputs()[0], x.data(), shape)};
    const std::vector<Shape> shapes = model.output_shapes(inputs);
    Floats totals(2), echo(x.size());
    const std::vector<DLTensor> outputs{rt::host_tensor(model.outputs()[0], totals.data(), shapes[0]),
                                        rt::host_tensor(model.outputs()[1], echo.data(), shapes[1])};
    waits ? model.run(inputs, outputs) : model.enqueue(inputs, outputs);
    if (!waits) context->finish();
    EXPECT_EQ(echo, x);
    return totals;
  }

  Floats kept() {
    const Shape shape = model.state_shape(0);
    Floats values(shape[0] * shape[1]);
    model.read_state({rt::host_tensor(model.state()[0], values.data(), shape)});
    return values;
  }

  void keep(const Floats& values) {
    const Shape shape{2, std::ssize(values) / 2};
    model.write_state({rt::host_tensor(model.state()[0], values.data(), shape)});
  }

  rt::Context context;
  rt::Model model = load(context, growing_plan());
};

TEST_F(Growing, StateGrowsInPlaceAndIsReadWrittenAndReset) {
  const long programs = shim().source_programs + shim().binary_programs;
  EXPECT_THAT(kept(), IsEmpty());
  EXPECT_THAT(step(model, {1, 2, 10, 20}), ElementsAre(103, 130));
  EXPECT_THAT(step(model, {3, 30}, false, &context), ElementsAre(106, 160));
  EXPECT_THAT(kept(), ElementsAre(1, 2, 3, 10, 20, 30));
  keep({5, 6, 50, 60});
  EXPECT_THAT(step(model, {1, 1}), ElementsAre(112, 211));
  model.reset_state();
  EXPECT_THAT(step(model, {1, 2}), ElementsAre(101, 102));
  EXPECT_EQ(shim().source_programs + shim().binary_programs, programs);
  EXPECT_EQ(std::pair(model.state()[0].min_shape[1], model.state()[0].shape[1]), std::pair(int64_t{0}, int64_t{6}));
}

TEST_F(Growing, AnEmptyInputSkipsItsLaunchAndEqualLengthsSetNoArgument) {
  step(model, {1, 2});
  step(model, {});
  const long launches = shim().launches, arguments = shim().arguments_set;
  EXPECT_THAT(step(model, {}), ElementsAre(101, 102));
  EXPECT_EQ(shim().launches - launches, 1);
  EXPECT_EQ(shim().arguments_set, arguments);
}

TEST_F(Growing, BadLengthsAreNamedAndChangeNothing) {
  step(model, Floats(8, 1));
  EXPECT_THAT([&] { step(model, Floats(10)); },
              fails_with("input 'x' of 'growing' has an extent of 5 on axis 1, but 'n' is from 0 to 4"));
  EXPECT_THAT([&] { step(model, Floats(6)); },
              fails_with("state 'kept' of 'growing' an extent of 7 (past + n) on axis 1, but 'past' is from 0 to 6"));
  EXPECT_THAT([&] { keep(Floats(14)); }, fails_with("state 'kept' of 'growing' has an extent of 7 on axis 1"));
  Floats data(8);
  const auto run_with_shape = [&](const Shape& shape) {
    model.run({rt::host_tensor(model.inputs()[0], data.data(), shape)},
              {rt::host_tensor(model.outputs()[0], data.data()), rt::host_tensor(model.outputs()[1], data.data())});
  };
  EXPECT_THAT([&] { run_with_shape({2, 1}); },
              fails_with("output 'echo' of 'growing' has an extent of 4 on axis 1, but must have 1 (n), as 'n' is 1 in "
                         "input 'x'"));
  EXPECT_THAT([&] { run_with_shape({3, 1}); }, fails_with("must be 2 x n float32, but is 3x1 float32"));
  EXPECT_THAT([&] { run_with_shape({2}); }, fails_with("must be 2 x n float32, but is 2 float32"));
  EXPECT_THAT(step(model, {1, 1, 2, 2}), ElementsAre(106, 108));
}

TEST_F(Growing, AFailedCheckLosesTheStateUntilItIsResetOrWritten) {
  for (const bool waits : {true, false}) {
    EXPECT_THAT([&] { step(model, {-1, 1}, waits, &context); }, fails_with("x is negative"));
    EXPECT_THAT([&] { step(model, {1, 1}); }, fails_with("was lost in a run that failed"));
    EXPECT_THAT([&] { kept(); }, fails_with("was lost in a run that failed"));
    waits ? model.reset_state() : keep({0, 0});
    EXPECT_THAT(step(model, {1, 2}), ElementsAre(101, 102));
  }
}

TEST_F(Growing, AResetReportsAQueuedFailureAndIsNotUndoneByIt) {
  const Floats x{-1, 1};
  Floats totals(2), echo(2);
  const Shape shape{2, 1}, pair{2};
  model.enqueue({rt::host_tensor(model.inputs()[0], x.data(), shape)},
                {rt::host_tensor(model.outputs()[0], totals.data(), pair),
                 rt::host_tensor(model.outputs()[1], echo.data(), shape)});
  EXPECT_THAT([&] { model.reset_state(); }, fails_with("x is negative"));
  model.reset_state();
  EXPECT_THAT(step(model, {1, 2}), ElementsAre(101, 102));
}

TEST_F(Growing, InstancesShareTheirWeightsButNotTheirState) {
  const auto objects_of_another = [&](const Plan& plan) {
    const long before = shim().live_objects;
    const rt::Model another = load(context, plan);
    return shim().live_objects - before;
  };
  Plan other_weights = growing_plan();
  other_weights.constants = {blob_of({200})};
  EXPECT_EQ(objects_of_another(growing_plan()) + 1, objects_of_another(other_weights));

  rt::Model twin = load(context, growing_plan());
  step(model, {1, 2});
  model = load(context, other_weights);
  EXPECT_THAT(step(twin, {5, 6}), ElementsAre(105, 106));
  EXPECT_THAT(step(model, {5, 6}), ElementsAre(205, 206));
}

TEST(DoubtfulLaunch, IsTriedAtLoadingThoughItServesOnlyShortCalls) {
  Plan plan = growing_plan();
  // min(n, max(2 - n, 0)) groups, and the other launch has a single thread.
  plan.terms.insert(plan.terms.end(), {{Term::Operation::subtract, 0, 0, 2},
                                       {Term::Operation::number, 0},
                                       {Term::Operation::max, 0, 4, 5},
                                       {Term::Operation::min, 0, 2, 6}});
  plan.launches[0].groups = 7;
  plan.kernels[1].threads = 1;
  const ScopedFaults faults({.launch_threads = 1, .kernel_threads = 1});
  const std::shared_ptr<Context> context = Context::create();
  EXPECT_NO_THROW(Executable(context, plan));
  EXPECT_THROW(Executable(context, plan, {.try_launches = true}), GroupSizeError);
}

TEST(CpuWeights, AreSharedAndOutliveThePlanThatLoadedThem) {
  SharedWeights shared;
  const Blob common = blob_of(ramp(1, 1, 5000));
  Plan first{.constants = {blob_of(ramp(2, 1, 5000)), common, blob_of(ramp(3, 1, 5000))}};
  Plan second{.constants = {blob_of(ramp(1, 1, 5000)), blob_of(ramp(4, 1, 5000))}};
  std::vector<std::shared_ptr<void>> of_first = map_constants(first, shared);
  const std::vector<std::shared_ptr<void>> of_second = map_constants(second, shared);
  EXPECT_EQ(of_second[0], of_first[1]);
  EXPECT_THAT(of_first, ::testing::Each(::testing::Ne(of_second[1])));
  of_first.clear();
  EXPECT_EQ(std::memcmp(of_second[0].get(), common->data(), common->size()), 0);
}

TEST(ComputedLength, IsReportedAndOnlyThatMuchIsCopied) {
  const rt::Context context;
  rt::Model model = load(context, filtering_plan());
  const Floats x{3, -1, 4, 5};
  const std::vector<DLTensor> inputs{rt::host_tensor(model.inputs()[0], x.data())};
  for (const auto& [limit, expected] : {std::pair(4, Floats{3, 4, 5, 9}), {0, {9, 9, 9, 9}}, {2, {3, 9, 9, 9}}}) {
    const std::vector<weft_scalar> scalars{{.integer = limit}};
    EXPECT_THAT(model.output_shapes(inputs, scalars), ElementsAre(Shape{4}));
    Floats positive(4, 9);
    model.enqueue(inputs, {rt::host_tensor(model.outputs()[0], positive.data())}, scalars);
    EXPECT_EQ(positive, expected);
    EXPECT_THAT(model.result_shape(0), ElementsAre(4 - std::ranges::count(expected, 9)));
  }
  const Shape too_short{3};
  EXPECT_THAT([&] { model.run(inputs, {rt::host_tensor(model.outputs()[0], x.data(), too_short)}, {{.integer = 1}}); },
              fails_with("must have 4 (room for the most that count can be)"));
}

TEST(Formulas, SurviveAFileAndRoundDown) {
  using enum Term::Operation;
  Plan plan = growing_plan();
  plan.terms.insert(plan.terms.end(), {{subtract, 0, 1, 2}, {divide, 0, 4, 0}, {max, 0, 5, 1}});
  for (const Plan& each : {plan, filtering_plan()}) {
    const Bytes bytes = serialize_plan(each);
    kept_as_seed({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
    EXPECT_EQ(serialize_plan(parse_plan(bytes)), bytes);
  }
  EXPECT_EQ(formula_text(parse_plan(serialize_plan(plan)), 6), "max((past - n) / 2, past)");
  Lengths lengths(plan);
  ASSERT_TRUE(lengths.set(1, 3));
  lengths.evaluate();
  EXPECT_EQ(lengths[5], -2);
}

TEST(Formulas, NonsenseIsRefused) {
  using enum Term::Operation;
  const auto with = [](std::vector<Term> terms) {
    return [=](Plan& plan) { plan.terms.insert(plan.terms.end(), terms.begin(), terms.end()); };
  };
  const std::pair<std::function<void(Plan&)>, const char*> cases[] = {
      {with({{divide, 0, 0, 1}}), "divide by zero"},
      {with({{number, INT64_MAX}, {multiply, 0, 4, 2}}), "overflow"},
      {with({{add, 0, 4, 0}}), "lacks an operand"},
      {with({{length, 2}}), "lacks an operand"},
      {with({{Term::Operation{99}}}), "lacks an operand"},
      {[](Plan& plan) { plan.outputs[1].extents[1] = 3; },
       "output 'echo' has an extent that could be negative or pass"},
      {[](Plan& plan) { plan.outputs[1].extents.pop_back(); }, "output 'echo' lacks a formula"},
      {[](Plan& plan) { plan.state[0].extents[1] = 2; }, "state 'kept' has an extent that is not known"},
      {[](Plan& plan) { plan.lengths[1].source = Length::Source::computed; }, "input 'x' has an extent that is not"},
      {[](Plan& plan) { plan.lengths[1].axis = 0; }, "length 'n' has no source"},
      {[](Plan& plan) { plan.lengths[0].next = 4; }, "length 'past' has no source"},
      {[](Plan& plan) { plan.lengths[0].min = 7; }, "length 'past' has no range"},
      {[](Plan& plan) { plan.launches[0].groups = 3; }, "launch 'append' has a formula that could leave"},
      {[](Plan& plan) { plan.launches[1].arguments[0].index = 1; }, "launch 'total' has an argument"},
      {[](Plan& plan) { plan.launches[1].arguments[1].index = 4; }, "launch 'total' has an argument"},
      {[](Plan& plan) { (plan = filtering_plan()).lengths[0].place.offset = 256; }, "length 'count' has no source"},
      {[](Plan& plan) { (plan = filtering_plan()).launches[0].arguments[1].index = 0; }, "launch 'keep' has a formula"},
  };
  for (const auto& [spoil, message] : cases) {
    Plan plan = growing_plan();
    spoil(plan);
    EXPECT_THAT([&] { validate(plan); }, ThrowsMessage<Error>(HasSubstr(message)));
  }
}

}  // namespace
}  // namespace weft::runtime
