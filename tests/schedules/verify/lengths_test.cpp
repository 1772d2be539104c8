// The proofs with run-time extents and state: what they accept, and the damaged kernels that they must not.

#include "schedules/lengths.h"

#include "dsl/traverse.h"
#include "schedules/lower/lower.h"
#include "schedules/verify/verify.h"
#include "tests/support/refusal.h"
#include "tests/support/tiled_convolution.h"
#include "weft/ops.h"

namespace weft::ir {
namespace {

using testing::refusal;
using testing::says;

Diagnostic verdict(const Kernel& kernel) {
  return refusal([&] { verify(kernel, Target{}); });
}

void bind_all(Schedule& s) {
  for (const Tensor& stage : s.pipeline().stages()) {
    if (stage.rank() == 0) continue;
    const auto [outer, inner] = s[stage].split(s[stage].fuse(stage.axes()), 8);
    s[stage].bind_groups({outer}).bind_threads({inner});
  }
}

Kernel lower_output(const Schedule& s) { return lower(s, s.pipeline().outputs()[0], Target{}); }

Kernel with_stores(Kernel kernel, const std::function<Block(const Stmt&)>& change) {
  kernel.body = rewrite(kernel.body, [&](const Stmt& s) { return s->buffer == kernel.root ? change(s) : Block{s}; });
  return kernel;
}

/// As a lowering that forgot `length` in its conditions would write it.
Kernel guarded_by_maximum(Kernel kernel, const Extent& length) {
  const Substitution most{{as_length(length).get(), make_int(i32, length.max())}};
  kernel.body = rewrite(kernel.body, [&](const Stmt& s) {
    return s->kind == StmtKind::guard ? guarded(substitute(s->value, most), s->body) : Block{s};
  });
  return kernel;
}

TEST(Lengths, AReadPastALengthIsOutOfBounds) {
  const Extent n{"n", 0, 100};
  const Tensor x = placeholder("x", f32, {n});
  const Axis i{"i", n}, all{"all", 100}, k{"k", n};
  const auto verdict_on = [](const Axis& axis, const Expr& value) {
    return refusal([&] { verify_definition(compute("out", {axis}, value)); });
  };
  EXPECT_TRUE(says(verdict_on(i, x(min(i + 1, 99))), "out-of-bounds", {"n = ", "reads x("}));
  EXPECT_TRUE(says(verdict_on(all, x(all)), "out-of-bounds", {"n = "}));
  EXPECT_TRUE(says(verdict_on(all, x(0)), "out-of-bounds", {"n = 0", "but 'x' is 0"}));
  EXPECT_TRUE(says(verdict_on(i, x(min(i + 1, n - 1))), "accepted", {}));
  EXPECT_TRUE(says(verdict_on(all, sum({k}, x(0) * x(k))), "accepted", {}));
}

TEST(Lengths, ReshapesAreProvedAndNearMissesAreNot) {
  const Extent batch{"batch", 0, 8}, seq{"seq", 0, 50};
  const Tensor cube = placeholder("cube", f32, {batch, seq, 12}), rows = placeholder("rows", f32, {batch * seq, 12});
  for (const Tensor& stage : {reshape("a", cube, {batch * seq, 12}), reshape("b", rows, {batch, seq, 3, 4}),
                              reshape("c", cube, {seq, 4, batch, 3}), reshape("d", cube, {-1})})
    EXPECT_TRUE(says(refusal([&] { verify_definition(stage); }), "accepted", {})) << stage.name();

  const Axis b{"b", batch}, s{"s", seq}, m{"m", batch * seq};
  for (const Tensor& stage :
       {compute("a", {b, s}, rows(b * seq + s + 1, 0)), compute("b", {b, s}, rows(b * batch + s, 0)),
        compute("c", {m}, cube(m / batch, m % seq, 0)), compute("d", {m}, cube(m / seq, m % batch, 0)),
        compute("e", {m}, cube((m + 1) / seq, m % seq, 0))})
    EXPECT_TRUE(says(refusal([&] { verify_definition(stage); }), "not-proved", {"within its bounds"})) << stage.name();
}

TEST(Lengths, AQuotientThatASliceShiftsOrTurnsIsProvedAndANearMissIsNot) {
  const Extent n{"n", 1, 50};
  const Tensor x = placeholder("x", f32, {2 * n, n});
  const Axis i{"i", n}, j{"j", 2 * n - 1};
  const Expr row = min(i * (2 * n - 1) + j, 10000) / n;
  const auto verdict_on = [&](const Expr& index) {
    return refusal([&] { verify_definition(compute("out", {i, j}, x(index, 0))); });
  };
  EXPECT_TRUE(says(verdict_on(row + 1), "accepted", {}));
  EXPECT_TRUE(says(verdict_on(2 * n - 2 - row), "accepted", {}));
  EXPECT_TRUE(says(verdict_on(row + 2), "not-proved", {"within its bounds"}));
  EXPECT_TRUE(says(verdict_on(2 * n - 3 - row), "not-proved", {"within its bounds"}));
}

TEST(Lengths, AGuardAtTheMaximumIsCaught) {
  const Extent n{"n", 0, 100};
  const Tensor x = placeholder("x", f32, {n});
  Schedule s{Pipeline("p", {x}, {relu("out", x)})};
  bind_all(s);
  const Kernel kernel = lower_output(s);
  EXPECT_TRUE(says(verdict(kernel), "accepted", {}));
  EXPECT_TRUE(says(verdict(guarded_by_maximum(kernel, n)), "out-of-bounds", {"reads 'x'", "n = "}));

  Kernel short_launch = kernel;
  short_launch.groups = {make_loop_axis("fewer", n / 8)};
  short_launch.body.insert(short_launch.body.begin(), make_let(kernel.groups[0], short_launch.groups[0]));
  EXPECT_TRUE(says(verdict(short_launch), "unwritten-result", {"at n = ", "no thread writes out("}));
}

TEST(Lengths, AComputedLengthBoundsReadsToo) {
  const Tensor x = placeholder("x", i32, {40});
  const Extent count = computed_length("count", x(0), 40);
  const Axis i{"i", count};
  const Tensor kept = compute("kept", {i}, x(i));
  Schedule s{Pipeline("p", {x}, {relu("out", kept)})};
  bind_all(s);
  EXPECT_TRUE(says(verdict(lower_output(s)), "accepted", {}));
  EXPECT_TRUE(says(verdict(guarded_by_maximum(lower_output(s), count)), "out-of-bounds", {"reads 'kept'", "count = "}));
  EXPECT_TRUE(
      says(refusal([&] { s[s.pipeline().stage("count")].compute_inline(); }), "bad-placement", {"a computed length"}));
}

TEST(Lengths, DamageToATiledConvolutionIsCaught) {
  const Extent height{"height", 0, 30}, width{"width", 0, 21}, channels{"channels", 0, 44};
  const Kernel kernel = lower_output(testing::tiled_convolution({2, height, width, channels}, 44));
  EXPECT_TRUE(says(verdict(kernel), "accepted", {}));
  for (const Extent& length : {height, width})
    EXPECT_THAT(verdict(guarded_by_maximum(kernel, length)).str(), ::testing::HasSubstr("bounds"));

  const Kernel twice = with_stores(kernel, [](const Stmt& store) { return Block{store, store}; });
  EXPECT_TRUE(says(verdict(twice), "race", {"written twice"}));
  const Kernel gap =
      with_stores(kernel, [&](const Stmt& store) { return guarded(store->indices[2] + 1 < width, {store}); });
  EXPECT_TRUE(says(verdict(gap), "unwritten-result", {"no thread writes"}));
}

TEST(Lengths, ABarrierInALoopThatMayNotRunOrdersNothing) {
  for (const int least : {1, 0}) {
    const Tensor x = placeholder("x", f32, {8});
    const Axis i{"i", 8};
    const Tensor tile = compute("tile", {i}, x(i)), out = compute("out", {i}, tile(7 - i));
    Schedule s{Pipeline("p", {x}, {out})};
    const auto [group, thread] = s[out].split(i, 8);
    s[out].bind_groups({group}).bind_threads({thread});
    s[tile].compute_at(out, group);
    Kernel kernel = lower_output(s);
    const Axis step = make_loop_axis("step", Extent("n", least, 3));
    kernel.body = rewrite(kernel.body, [&](const Stmt& stmt) {
      return Block{stmt->kind == StmtKind::barrier ? make_loop(step, LoopKind::serial, {stmt}) : stmt};
    });
    EXPECT_TRUE(says(verdict(kernel), least == 1 ? "accepted" : "race", {}));
  }
}

class Window : public ::testing::Test {
 protected:
  Schedule scheduled(const std::vector<Tensor>& outputs) const {
    Schedule s{Pipeline("p", {row}, outputs, {at}, {{old, next}})};
    bind_all(s);
    return s;
  }

  Param at{"at", i32, 0, 9};
  Tensor row = placeholder("row", f32, {1, 6}), old = state("old", f32, {10, 6});
  Tensor next = update("next", old, {at, 0}, row);
  Tensor before = relu("before", old), after = relu("after", next);
};

TEST_F(Window, IsWrittenAfterTheOldValuesAreRead) {
  const Schedule s = scheduled({after, before});
  EXPECT_EQ(kernel_roots(s), (std::vector{before, next, after}));
  const Kernel kernel = lower(s, next, Target{});
  ASSERT_TRUE(kernel.update.has_value());
  EXPECT_TRUE(kernel.launched_groups().is(1));
  EXPECT_TRUE(lower_state_copies(s, Target{}).empty());

  verify_state_reads(lower(s, after, Target{}), {*kernel.update});
  EXPECT_TRUE(says(refusal([&] { verify_state_reads(lower(s, before, Target{}), {*kernel.update}); }), "stale-state",
                   {"'before' reads the state 'old' after"}));
}

TEST_F(Window, IsCopiedLastIfAStageNeedsBothValues) {
  const Schedule s = scheduled({add("both", old, next)});
  EXPECT_FALSE(lower(s, next, Target{}).update.has_value());
  const std::vector<Kernel> copies = lower_state_copies(s, Target{});
  ASSERT_EQ(copies.size(), 1);
  EXPECT_EQ(copies[0].thread_count() * copies[0].group_count(), 6);
  EXPECT_TRUE(says(verdict(copies[0]), "accepted", {}));
}

TEST_F(Window, DamageToItsKernelIsCaught) {
  const Schedule s = scheduled({after});
  Kernel kernel = lower(s, next, Target{});
  EXPECT_TRUE(says(verdict(kernel), "accepted", {}));
  const Kernel elsewhere = with_stores(kernel, [](const Stmt& store) {
    return Block{
        make_store(store->buffer, {min(store->indices[0] + 1, 9), store->indices[1]}, store->value, store->stage)};
  });
  EXPECT_TRUE(says(verdict(elsewhere), "out-of-bounds", {"writes the state 'old' outside its window"}));
  const Kernel part = with_stores(kernel, [](const Stmt& store) { return guarded(store->indices[1] < 5, {store}); });
  EXPECT_TRUE(says(verdict(part), "unwritten-result", {"no thread writes next("}));

  kernel.buffers.push_back(lower(scheduled({before}), before, Target{}).buffer(old));
  const Kernel reads_old = with_stores(kernel, [&](const Stmt& store) {
    return Block{make_store(store->buffer, store->indices, old(store->indices[0], 0), store->stage)};
  });
  EXPECT_TRUE(says(verdict(reads_old), "stale-state", {"'next' reads the state 'old'"}));
}

TEST(GrownState, IsWrittenAtItsEndAndReadWhereItLies) {
  const Extent past{"past", 0, 2048}, seq{"seq", 1, 16};
  const Tensor cache = state("cache", f32, {2, past, 8}), keys = placeholder("keys", f32, {2, seq, 8});
  const Tensor all = concat("all", {cache, keys}, 1), out = mean("out", all, {1}), earlier = relu("earlier", cache);
  Schedule s{Pipeline("p", {keys}, {out, earlier}, {}, {{cache, all}})};
  bind_all(s);
  Kernel append = lower(s, all, Target{});
  EXPECT_TRUE(append.launched_groups().is(2 * seq));
  EXPECT_EQ(tensors_read(append.body), std::vector{keys});
  EXPECT_EQ(lower(s, s.pipeline().stage("out.sum"), Target{}).buffer(all).owner, cache);
  EXPECT_TRUE(lower_state_copies(s, Target{}).empty());
  verify_state_reads(lower(s, earlier, Target{}), {*append.update});

  append.update->origin[1] = max(past - 1, 0);
  EXPECT_TRUE(
      says(refusal([&] { verify_state_reads(lower(s, earlier, Target{}), {*append.update}); }), "stale-state", {}));
}

}  // namespace
}  // namespace weft::ir
