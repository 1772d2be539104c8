// Tensorized kernels must equal the evaluator, with each vendor's instructions and with none.

#include <random>

#include "autoscheduler/spaces/space.h"
#include "tests/codegen/emulation.h"
#include "tests/pitfalls/device.h"
#include "tests/support/refusal.h"
#include "weft/ops.h"

namespace weft::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

Target with(const std::string& provider) {
  Target target{.max_threads = 128, .fast_local_memory = true};
  (provider.starts_with("ptx.") ? target.intrinsics : target.extensions).push_back(provider);
  return target;
}

void expect_right(const Schedule& s, const Target& target, const std::string& instruction) {
  const Module module = compile(s, target);
  EXPECT_THAT(module.source(), HasSubstr(instruction));
  const std::vector<Buffer> inputs = random_inputs(s.pipeline());
  const Buffer expected = evaluate(s.pipeline(), inputs)[0];
  EXPECT_LE(relative_error(run_on_device({{emulated(module), inputs}})[0][0], expected),
            expected.type() == f16 ? 1e-3 : 0)
      << s.to_cpp();
}

// Runs the default and some other schedules of the last kernel's space, and compiles more.
void check_space(const Pipeline& pipeline, const std::string& provider, const std::string& instruction, size_t runs) {
  const Target target = with(provider);
  auto alternatives = autoscheduler::find_choices(Schedule(pipeline), target).back().alternatives;
  std::erase_if(alternatives, [](const auto& tasks) { return tasks[0].rewrite != nullptr; });
  const autoscheduler::Task& task = alternatives.back()[0];
  const auto space = make_space(task, target);
  std::vector<autoscheduler::Config> configs = best_configs(*space, 100000);
  std::shuffle(configs.begin() + 1, configs.end(), std::mt19937(3));
  for (size_t i = 0; i < std::min(configs.size(), 3 * runs); ++i) {
    SCOPED_TRACE(::testing::PrintToString(configs[i]));
    const Schedule s = Schedule::from_json(task.pipeline, space->schedule(configs[i]).to_json());
    i < runs ? expect_right(s, target, instruction) : void(compile(s, target));
  }
}

Pipeline product(Type left, int left_zero, Type right, int right_zero, const Shape& mnk) {
  const Axis m{"m", mnk[0]}, n{"n", mnk[1]}, k{"k", mnk[2]};
  const Tensor a = placeholder("a", left, {mnk[0], mnk[2]});
  const Tensor b = placeholder("b", right, {mnk[1], mnk[2]});
  const Expr term =
      size_of(left) > 1 ? a(m, k) * b(n, k) : (cast(i32, a(m, k)) - left_zero) * (cast(i32, b(n, k)) - right_zero);
  return {"product", {a, b}, {compute("out", {m, n}, sum({k}, term))}};
}

Pipeline convolution(Type type, std::int64_t channels, std::int64_t filters, bool after_depthwise = false) {
  const Window same{.before = {1}, .after = {1}};
  const auto weights = [&](const Shape& shape) { return constant("weights", Buffer::random(type, shape, 3)); };
  const Tensor x = placeholder("x", type, {1, 5, 4, channels});
  const Tensor out = after_depthwise
                         ? conv2d_nhwc("out", depthwise_conv2d_nhwc("depthwise", x, weights({3, 3, channels, 1}), same),
                                       weights({1, 1, channels, filters}))
                         : conv2d_nhwc("out", x, weights({3, 3, channels, filters}), same);
  return {"convolution", {x}, {out}};
}

TEST(Matrix, HalfConvolutionWithTails) { check_space(convolution(f16, 8, 20), "ptx.mma", "f32.f16.f16.f32", 4); }
TEST(Matrix, ThreeChannels) { check_space(convolution(f16, 3, 8), "ptx.mma", "m16n8k16", 2); }
TEST(Matrix, DepthwiseFusedIntoPointwise) { check_space(convolution(f16, 40, 16, true), "ptx.mma", "m16n8k16", 2); }
TEST(Matrix, ByteConvolution) { check_space(convolution(i8, 8, 12), "ptx.mma", "s32.s8.s8.s32", 2); }

TEST(Matrix, BetweenChannelScalesAndASwish) {
  const Tensor x = placeholder("x", f16, {2, 5, 4, 40}), scales = placeholder("scales", f16, {2, 1, 1, 40});
  const Tensor conv =
      conv2d_nhwc("conv", multiply("scaled", x, scales), constant("weights", Buffer::random(f16, {1, 1, 40, 24})));
  check_space({"block", {x, scales}, {multiply("out", conv, sigmoid("gate", conv))}}, "ptx.mma", "m16n8k16", 4);
}

TEST(Matrix, ZeroPointsWithATailOfTerms) {
  check_space(product(u8, 3, u8, 150, {17, 9, 72}), "ptx.mma", "s32.u8.u8.s32", 2);
  check_space(product(u8, 200, i8, 0, {5, 8, 37}), "ptx.mma", "s32.u8.s8.s32", 2);
}

TEST(Dot, EachVendorMultipliesEachPairOfSigns) {
  for (const auto& [provider, instruction] : {std::pair{"ptx.dp4a", "dp4a."},
                                              {"cl_khr_integer_dot_product", "dot_4x8packed_"},
                                              {"cl_arm_integer_dot_product_int8", "arm_dot("},
                                              {"cl_qcom_dot_product8", "dot8_acc("}}) {
    for (const Type left : {u8, i8}) {
      for (const Type right : {u8, i8}) check_space(product(left, 7, right, 100, {3, 5, 22}), provider, instruction, 1);
    }
  }
}

TEST(Dot, Convolution) {
  check_space(convolution(i8, 12, 10), "cl_khr_integer_dot_product", "dot_4x8packed_ss_int", 5);
}

// One wave for each 16x8 tile, with guarded tails.
struct ByHand {
  explicit ByHand(const Pipeline& pipeline, int rows = 8, int terms = 16) : s(pipeline), out(pipeline.outputs()[0]) {
    const auto [mo, mt] = s[out].split(out.axes()[0], 16);
    const auto [mi, tm] = s[out].split(mt, rows);
    const auto [no, nt] = s[out].split(out.axes()[1], 8);
    const auto [tn, ni] = s[out].split(nt, 2);
    const auto [ko, ki] = s[out].split(s[out].reduction_loops()[0], terms);
    s[out].bind_groups({mo, no}).bind_threads({tm, tn}).reorder({ko, ki, mi, ni}).unroll({mi, ni});
    s[out].tensorize(ko, Intrinsic::matrix);
    loops = {ko, ki, mi, ni};
  }

  Diagnostic refused() const {
    return refusal([&] { compile(s, Target{}); });
  }

  Schedule s;
  Tensor out;
  std::vector<Axis> loops;
};

const Pipeline halves = product(f16, 0, f16, 0, {19, 11, 40});

TEST(Tensorize, RunsAsPlainLoopsWhereTheTargetLacksTheInstruction) {
  const ByHand hand(halves);
  expect_right(hand.s, with("ptx.mma"), "mma.sync");
  expect_right(hand.s, Target{}, "+=");
  EXPECT_THAT(compile(hand.s, Target{}).source(), Not(HasSubstr("mma")));
  EXPECT_THAT(hand.s.to_cpp(), HasSubstr("s[out].tensorize(ko, Intrinsic::matrix);"));
  EXPECT_THAT(to_string(hand.s), HasSubstr("for ko in 3, by Intrinsic::matrix:"));
}

TEST(Tensorize, TakesASingleRow) {
  expect_right(ByHand(product(f16, 0, f16, 0, {1, 12, 48})).s, with("ptx.mma"), "mma.sync");
}

TEST(Tensorize, ADeviceWithoutTheInstructionRefusesThePlan) {
  const Module module = compile(ByHand(halves).s, with("ptx.mma"));
  EXPECT_THAT([&] { Jit{module}; }, ::testing::ThrowsMessage<Error>(HasSubstr("cl_nv_device_attribute_query")));
}

TEST(Tensorize, SaysWhyANestDoesNotFit) {
  EXPECT_TRUE(says(ByHand(halves, 4).refused(), "bad-intrinsic", {"'ko'", "'out'", "8 and 4 iterations"}));
  EXPECT_TRUE(says(ByHand(halves, 8, 8).refused(), "bad-intrinsic", {"must have 16 or 32 iterations"}));
  EXPECT_TRUE(says(ByHand(product(f32, 0, f32, 0, {16, 8, 16})).refused(), "bad-intrinsic", {"not f16, or 8-bit"}));
  EXPECT_TRUE(says(ByHand(product(u8, 300, u8, 0, {16, 8, 32}), 8, 32).refused(), "bad-intrinsic", {"zero point"}));

  ByHand inside(halves);
  inside.s[inside.out].cache_read(halves.inputs()[0], inside.loops[0], {inside.loops[2], inside.loops[1]});
  EXPECT_TRUE(says(inside.refused(), "bad-intrinsic", {"is computed inside it"}));
  EXPECT_TRUE(says(refusal([&] { inside.s[inside.out].tensorize(inside.loops[2], Intrinsic::dot); }), "bad-intrinsic",
                   {"not a reduction loop"}));
}

}  // namespace
}  // namespace weft::testing
