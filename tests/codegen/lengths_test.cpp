// What random schedules do not reach with run-time extents: instructions, rewrites, and the shape of the code.

#include "schedules/lengths.h"

#include <map>

#include "schedules/lower/lower.h"
#include "tests/codegen/emulation.h"
#include "tests/codegen/hopper_emulation.h"
#include "tests/pitfalls/device.h"
#include "tests/support/refusal.h"
#include "tests/support/tiled_convolution.h"
#include "weft/ops.h"

namespace weft::testing {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

using Lengths = std::map<std::string, std::int64_t>;

/// One instance takes the calls in turn, and the memory that each leaves unwritten holds NaNs.
void expect_right(const Schedule& s, const Module& module, const std::vector<Lengths>& calls, double tolerance) {
  std::vector<std::vector<Call>> rounds;
  for (const Lengths& lengths : calls) rounds.push_back({{module, random_inputs(s.pipeline(), 0, lengths)}});
  const auto results = run_in_turn(runtime::Context::create(), rounds);
  for (std::size_t i = 0; i < calls.size(); ++i) {
    const Buffer expected = evaluate(s.pipeline(), rounds[i][0].inputs)[0];
    ASSERT_EQ(results[i][0][0].shape(), expected.shape());
    EXPECT_LE(relative_error(results[i][0][0], expected), tolerance) << ::testing::PrintToString(calls[i]);
  }
}

void bind_flat(Schedule& s, const Tensor& stage, int lanes = 1) {
  auto [outer, inner] = s[stage].split(s[stage].fuse(stage.axes()), 8 * lanes);
  if (lanes > 1) {
    const auto [thread, lane] = s[stage].split(inner, lanes);
    s[stage].vectorize(lane);
    inner = thread;
  }
  s[stage].bind_groups({outer}).bind_threads({inner});
}

const Extent rows{"rows", 0, 70}, columns{"columns", 0, 40}, terms{"terms", 0, 100};
const std::vector<Lengths> product_sizes{{{"rows", 19}, {"columns", 11}, {"terms", 70}},
                                         {{"rows", 1}, {"columns", 1}, {"terms", 1}},
                                         {{"rows", 3}, {"columns", 33}, {"terms", 0}},
                                         {{"rows", 0}}};

/// The operands are stages, so that what lies past their lengths is stale.
Schedule product(Type type) {
  const Tensor x = placeholder("x", type, {terms, rows}), y = placeholder("y", type, {terms, columns});
  const Tensor a = transpose("a", x, {1, 0}), b = transpose("b", y, {1, 0});
  const Axis m{"m", rows}, n{"n", columns}, k{"k", terms};
  const Expr term =
      type == f16 ? cast(f32, a(m, k)) * cast(f32, b(n, k)) : (cast(i32, a(m, k)) - 3) * (cast(i32, b(n, k)) - 150);
  Schedule s{Pipeline("product", {x, y}, {compute("out", {m, n}, sum({k}, term))})};
  bind_flat(s, a);
  bind_flat(s, b);
  return s;
}

TEST(Lengths, ThroughAMatrixInstruction) {
  for (const Type type : {f16, u8}) {
    Schedule s = product(type);
    const Tensor out = s.pipeline().outputs()[0];
    const auto [mo, mt] = s[out].split(out.axes()[0], 16);
    const auto [mi, tm] = s[out].split(mt, 8);
    const auto [no, nt] = s[out].split(out.axes()[1], 8);
    const auto [tn, ni] = s[out].split(nt, 2);
    const auto [ko, ki] = s[out].split(s[out].reduction_loops()[0], 32);
    s[out].bind_groups({mo, no}).bind_threads({tm, tn}).reorder({ko, ki, mi, ni}).unroll({mi, ni});
    s[out].tensorize(ko, Intrinsic::matrix);
    const Module module = compile(s, Target{.intrinsics = {"ptx.mma"}});
    EXPECT_THAT(module.source(), ::testing::AllOf(HasSubstr("mma.sync"), HasSubstr("ko < count")));
    expect_right(s, emulated(module), product_sizes, type == f16 ? 1e-5 : 0);
  }
}

TEST(Lengths, ThroughStreamedTilesAndAGroupsInstruction) {
  Schedule s = product(f16);
  const Tensor out = s.pipeline().outputs()[0];
  const auto [mo, mt] = s[out].split(out.axes()[0], 64, Tail::pad);
  const auto [no, nt] = s[out].split(out.axes()[1], 16, Tail::pad);
  const auto [ko, kt] = s[out].split(s[out].reduction_loops()[0], 16, Tail::pad);
  const auto [wave, mw] = s[out].split(mt, 16);
  const auto [mi, tm] = s[out].split(mw, 8);
  const auto [ni, nl] = s[out].split(nt, 8);
  const auto [tn, nv] = s[out].split(nl, 2);
  s[out].bind_groups({mo, no}).bind_threads({wave, tm, tn}).reorder({ko, kt, mi, ni, nv});
  s[out].unroll({mi, ni}).vectorize(nv).tensorize(kt, Intrinsic::group_matrix);
  for (const auto& [operand, lines] : {std::pair{"a", mt}, {"b", nt}}) {
    const Tensor tile = s[out].cache_read(s.pipeline().stage(operand), ko, {lines, kt});
    s[tile].store_in(Memory::local).vectorize(kt, 8).stream(3);
  }
  const Module module = compile(s, Target{.intrinsics = {"ptx.cp_async", "ptx.wgmma"}, .max_threads = 128});
  EXPECT_THAT(module.source(), HasSubstr("wgmma.mma_async"));
  expect_right(s, emulated_hopper(module), product_sizes, 1e-5);
}

const Extent height{"height", 0, 6}, width{"width", 0, 5};
const std::vector<Lengths> image_sizes{
    {}, {{"height", 5}, {"width", 3}}, {{"height", 1}, {"width", 1}}, {{"width", 0}}};

TEST(Lengths, ThroughAConvolutionAsAProduct) {
  const Schedule s = tiled_convolution({1, height, width, 4}, 8);
  EXPECT_TRUE(ir::lower(s, s.pipeline().outputs()[0], Target{}).launched_groups().is((height * width + 15) / 16));
  expect_right(s, compile(s, Target{}), image_sizes, 1e-5);
}

TEST(Lengths, ThroughEachRewrite) {
  const Tensor x = placeholder("x", f32, {1, height, width, 3});
  const auto layer = [&](const std::string& name, int side) {
    const Tensor weights = constant(name + ".weights", Buffer::random(f32, {side, side, 3, 2}, side));
    return conv2d_nhwc(name, x, weights, {.before = {side / 2}, .after = {side / 2}});
  };
  for (const Rewrite how : {Rewrite::winograd_2x2, Rewrite::winograd_4x4, Rewrite::channels_last, Rewrite::merge}) {
    const Tensor out = how == Rewrite::merge ? concat("out", {layer("a", 3), layer("b", 1)}, 3) : layer("out", 3);
    Schedule s{Pipeline("layer", {x}, {out})};
    s[out].rewrite(how);
    for (const Tensor& root : ir::kernel_roots(s)) bind_flat(s, root);
    expect_right(s, compile(s, Target{}), image_sizes, 1e-4);
  }
}

TEST(Lengths, AFuseOfDenseAxesNeedsNoDivision) {
  const Extent batch{"batch", 0, 8}, tall{"tall", 0, 2160}, wide{"wide", 0, 3840};
  const Tensor x = placeholder("x", f32, {batch, tall, wide, 4});
  const Tensor flat = reshape("flat", x, {batch * tall * wide, 4}),
               out = reshape("out", relu("relu", flat), x.extents());
  Schedule s{Pipeline("p", {x}, {out})};
  s[flat].compute_inline();
  s[s.pipeline().stage("relu")].compute_inline();
  bind_flat(s, out, 4);
  const std::string source = compile(s, Target{}).source();
  EXPECT_THAT(source, HasSubstr("*(__global const float4*)"));
  EXPECT_THAT(source, Not(ContainsRegex("div|mod|long")));
}

TEST(Lengths, RowsOfAnyWidthAreLoadedWholeButNotAsAligned) {
  const Extent tall{"tall", 1, 2160}, wide{"wide", 1, 3840};
  const Tensor x = placeholder("x", f32, {2 * tall, wide, 3}), y = placeholder("y", f32, {tall, wide});
  const Axis row{"row", tall}, column{"column", wide};
  const Tensor strided = compute("strided", {row, column}, x(2 * row, column, 0)),
               padded = pad("padded", y, {{0, 1}, {0, 1}});
  Schedule s{Pipeline("p", {x, y}, {strided, padded})};
  bind_flat(s, strided);
  s[padded].bind_groups({padded.axes()[0]}).vectorize(padded.axes()[1], 4);
  const std::string source = compile(s, Target{}).source();
  EXPECT_THAT(source, HasSubstr("vload4"));
  EXPECT_THAT(source, Not(ContainsRegex("float4\\*|long")));
}

TEST(Lengths, TooManyToUnrollOrVectorizeIsRefused) {
  const Tensor x = placeholder("x", f32, {Extent("n", 0, 5000)}), out = relu("out", x);
  Schedule s{Pipeline("p", {x}, {out})};
  EXPECT_TRUE(says(refusal([&] { s[out].unroll(out.axes()); }), "bad-loop", {"at the largest n", "split it first"}));
  EXPECT_TRUE(says(refusal([&] { s[out].vectorize(out.axes()[0]); }), "bad-loop", {"give a width"}));
}

}  // namespace
}  // namespace weft::testing
