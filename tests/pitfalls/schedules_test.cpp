// Steps of a schedule that are right alone, and that other compilers get wrong together.

#include "schedules/lower/lower.h"
#include "tests/pitfalls/device.h"
#include "tests/support/refusal.h"
#include "weft/autoschedule.h"
#include "weft/ops.h"

namespace weft::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

/// Two elementwise stages over the same axes.
struct TwoStages {
  explicit TwoStages(const std::vector<Axis>& axes)
      : input(placeholder("input", i32, ir::extents_of(axes))),
        producer(compute("producer", axes, input.at(ir::as_exprs(axes)) + 1)),
        consumer(compute("consumer", axes, producer.at(ir::as_exprs(axes)) * 2)),
        s(Pipeline{"two_stages", {input}, {consumer}}) {}

  Tensor input;
  Tensor producer;
  Tensor consumer;
  Schedule s;
};

ir::Kernel lower_output(const Schedule& s) { return ir::lower(s, s.pipeline().outputs()[0], Target{}); }

const ir::KernelBuffer& buffer_of(const ir::Kernel& kernel, const Tensor& stage) {
  return *std::ranges::find(kernel.buffers, stage, &ir::KernelBuffer::stage);
}

Diagnostic compile_error(const Schedule& s) {
  return refusal([&] { compile(s, Target{}); });
}

TEST(Schedules, SplitsThatDoNotDivideCompose) {
  std::vector<Schedule> schedules;
  for (const int length : {1, 15, 17, 50}) {
    for (const auto& [outer_factor, inner_factor] : {std::pair{16, 6}, std::pair{64, 100}}) {
      const Axis i{"i", length};
      auto [input, producer, consumer, s] = TwoStages{{i}};
      auto [outer, inner] = s[consumer].split(i, outer_factor);
      s[consumer].bind_groups({outer}).bind_threads({inner});
      s[producer].compute_at(consumer, outer).split(i, inner_factor);
      schedules.push_back(s);
    }
  }
  expect_evaluated(schedules);
}

// With AVX-512, PoCL 3 gathers the comparisons of many stages into one vector, and misreads it after a barrier.
TEST(Schedules, ManyStagesThatChooseByThreadShareAKernel) {
  const Axis i{"i", 256};
  const Tensor input = placeholder("input", f32, {256});
  Tensor t = input;
  for (int run = 2; run <= 256; run *= 2) {
    for (int gap = run / 2; gap > 0; gap /= 2) {
      const Expr takes_less = ((i & run) == 0) == ((i & gap) == 0);
      t = compute("step", {i}, select(takes_less, min(t(i), t(i ^ gap)), max(t(i), t(i ^ gap))));
    }
  }
  Schedule s{Pipeline{"bitonic_sort", {input}, {t}}};
  const auto [group, thread] = s[t].split(i, 256);
  s[t].bind_groups({group}).bind_threads({thread});
  const std::vector<Tensor> stages = s.pipeline().stages();
  for (auto stage = stages.rbegin() + 1; stage != stages.rend(); ++stage) s[*stage].compute_at(t, group);
  expect_evaluated({s});
}

TEST(Schedules, RequantisingRoundsAlikeUnderEach) {
  const Axis i{"i", 1201};
  const Tensor sums = compute("sums", {i}, i - 600);
  const Tensor out = requantize("out", sums, {.scales = {0.25}, .type = i16});
  const Pipeline pipeline{"requantise", {}, {out}};
  ASSERT_EQ(evaluate(pipeline, {})[0].get(600 + 5), 2);

  std::vector<Schedule> schedules{Schedule{pipeline}};
  autoschedule(schedules[0], Target{});
  for (const int width : {1, 4, 16}) {
    Schedule& s = schedules.emplace_back(pipeline);
    auto [outer, lane] = s[out].split(out.axes()[0], width);
    auto [group, thread] = s[out].split(outer, 32);
    s[out].bind_groups({group}).bind_threads({thread});
    if (width > 1) s[out].vectorize(lane);
    if (width == 4) {
      s[sums].compute_at(out, group).store_in(Memory::local);
    } else {
      s[sums].compute_inline();
    }
  }
  expect_evaluated(schedules);
}

TEST(Schedules, AFusedAndSplitLoopStagesOnlyItsTile) {
  const Axis y{"y", 512}, x{"x", 3001};
  auto [input, producer, consumer, s] = TwoStages{{y, x}};
  auto [outer, inner] = s[consumer].split(s[consumer].fuse({y, x}), 1024);
  auto [step, thread] = s[consumer].split(inner, 256);
  s[consumer].bind_groups({outer}).bind_threads({thread});

  Schedule cached = s;
  const Tensor tile = cached[consumer].cache_read(producer, outer, {inner});
  cached[tile].store_in(Memory::local);
  cached[producer].compute_inline();
  EXPECT_EQ(lower_output(cached).local_bytes(), 1024 * 4);

  s[producer].compute_at(consumer, outer).store_in(Memory::local);
  EXPECT_EQ(lower_output(s).local_bytes(), 1024 * 4);
  EXPECT_TRUE(
      says(refusal([&] { compile(s, {.local_bytes = 4000}); }), "device-limit", {"'producer' takes 4096 bytes"}));
  if (!is_simulated()) expect_evaluated({s, cached});
}

TEST(Schedules, IdleLanesOfAReductionHoldItsIdentity) {
  const Axis k{"k", 131};
  const Tensor input = placeholder("input", i32, {131});
  std::vector<Schedule> schedules;
  // The inputs are within 100 of zero.
  for (const Expr& value : {sum({k}, input(k) + 1), max_over({k}, input(k) - 200), min_over({k}, input(k) + 200)}) {
    const Tensor out = compute("out", {}, value);
    Schedule s{Pipeline{"reduce", {input}, {out}}};
    auto [rest, thread] = s[out].split(k, 16);
    auto [outer, inner] = s[out].split(rest, 3);

    Schedule across_threads = s;
    across_threads[out].bind_threads({thread});
    schedules.push_back(across_threads);

    Schedule factored = s;
    const Tensor partial = factored[out].rfactor(inner);
    factored[partial].bind_groups({partial.axes().back()}).bind_threads({thread});
    factored[out].bind_threads({inner});
    schedules.push_back(factored);

    const Tensor by_thread = s[out].rfactor(thread);
    const Tensor by_step = s[by_thread].rfactor(inner);
    s[out].bind_threads({thread});
    s[by_thread].compute_at(out, thread);
    s[by_step].compute_at(out, thread);
    schedules.push_back(s);
  }
  // That one thread stores is part of what compiling proves.
  expect_evaluated(schedules);
}

TEST(Schedules, VectorsAreWholeInTheBodyAndGuardedInTheTail) {
  std::vector<Schedule> schedules;
  for (const int width : {37, 3}) {
    const Axis y{"y", 29}, x{"x", width};
    auto [input, producer, consumer, s] = TwoStages{{y, x}};
    auto [yo, xo, yi, xi] = s[consumer].tile(y, x, 8, 8);
    s[consumer].bind_groups({yo, xo}).bind_threads({yi}).vectorize(xi, 4);
    s[producer].compute_inline();
    schedules.push_back(s);
  }
  const std::string source = compile(schedules[0], Target{}).source();
  EXPECT_THAT(source, HasSubstr("vload4("));
  EXPECT_THAT(source, HasSubstr("vstore4("));
  EXPECT_THAT(source, ::testing::ContainsRegex(R"(if \(x[_0-9]* < 37\))"));
  expect_evaluated(schedules);
}

TEST(Schedules, GuardsWrapLoadsAndStoresButNeverABarrier) {
  const Tensor a = placeholder("a", i32, {50, 50});
  const Tensor b = placeholder("b", i32, {50, 50});
  const Axis m{"m", 50}, n{"n", 50}, k{"k", 50};
  const Tensor c = compute("c", {m, n}, sum({k}, a(m, k) * b(k, n)));
  std::vector<Schedule> schedules;
  for (const Tail tail : {Tail::guard, Tail::pad}) {
    Schedule& s = schedules.emplace_back(Pipeline{"matmul", {a, b}, {c}});
    auto [mo, no, mi, ni] = s[c].tile(m, n, 16, 16, tail);
    auto [ko, ki] = s[c].split(k, 16, tail);
    s[c].bind_groups({mo, no}).bind_threads({mi, ni});
    s[s[c].cache_read(a, ko, {mi, ki})].store_in(Memory::local);
    s[s[c].cache_read(b, ko, {ki, ni})].store_in(Memory::local);

    ir::visit(lower_output(s).body, [](const ir::Stmt& guard) {
      if (guard->kind != ir::StmtKind::guard) return;
      ir::visit(guard->body, [](const ir::Stmt& inner) { EXPECT_NE(inner->kind, ir::StmtKind::barrier); });
    });
    const std::string source = compile(s, Target{}).source();
    EXPECT_EQ(occurrences(source, "barrier("), 2);
    EXPECT_THAT(source, Not(HasSubstr("return;")));
  }
  expect_evaluated(schedules);
}

TEST(Schedules, BarriersCoverSharedStorageAcrossIterations) {
  const Tensor input = placeholder("input", i32, {5, 32});
  const Axis k{"k", 5}, i{"i", 32}, g{"g", 2};
  const Tensor u = compute("u", {k, i}, input(k, i) + 1);
  const Tensor reversed = compute("reversed", {k, i}, u(k, 31 - i) + i);
  const Tensor v = compute("v", {k, i}, reversed(k, i) * 3);
  const Tensor out = compute("out", {g, i}, sum({k}, v(k, 31 - i) + g));
  Schedule s{Pipeline{"reverse_twice", {input}, {out}}};
  s[out].bind_groups({g}).bind_threads({i});
  for (const Tensor& stage : {v, reversed, u}) s[stage].compute_at(out, k).store_in(Memory::local);

  const ir::Kernel kernel = lower_output(s);
  EXPECT_EQ(buffer_of(kernel, u).offset, buffer_of(kernel, v).offset);
  expect_evaluated({s});
}

TEST(Schedules, StagesOfOneKernelMayBindDifferentExtents) {
  std::vector<Schedule> schedules;
  for (const auto& [produced, consumed] : {std::pair{256, 128}, std::pair{128, 256}}) {
    const Axis g{"g", 3}, i{"i", produced}, j{"j", consumed};
    const Tensor input = placeholder("input", i32, {3, produced});
    const Tensor producer = compute("producer", {g, i}, input(g, i) + 1);
    const Tensor consumer = compute("consumer", {g, j}, producer(g, j % produced) + producer(g, produced - 1 - j / 2));
    Schedule& s = schedules.emplace_back(Pipeline{"extents", {input}, {consumer}});
    s[consumer].bind(g, Gpu::group_x).bind(j, Gpu::thread_x);
    s[producer].compute_at(consumer, g).bind(i, Gpu::thread_x);
  }
  expect_evaluated(schedules);
}

TEST(Schedules, TwoLoopsCannotShareAThreadAxis) {
  const Axis y{"y", 4}, x{"x", 4};
  TwoStages two{{y, x}};
  two.s[two.consumer].bind(y, Gpu::thread_x);
  EXPECT_TRUE(says(refusal([&] { two.s[two.consumer].bind(x, Gpu::thread_x); }), "binding-conflict",
                   {"schedules_test.cpp", "'consumer'", "'x'", "(y)", "thread_x"}));
}

TEST(Schedules, ValuesCannotCrossTheirScope) {
  const Axis g{"g", 4}, t{"t", 16}, p{"p", 16};
  const Tensor input = placeholder("input", i32, {4, 16});
  const Tensor producer = compute("producer", {g, p}, input(g, p) + 1);
  const Tensor consumer = compute("consumer", {g, t}, producer(3 - g, 15 - t));
  Schedule bound{Pipeline{"scopes", {input}, {consumer}}};
  bound[consumer].bind_groups({g}).bind_threads({t});
  const auto error_of = [&](const std::function<void(Schedule&)>& steps) {
    return refusal([&] {
      Schedule s = bound;
      steps(s);
      compile(s, Target{});
    });
  };

  EXPECT_TRUE(says(
      error_of([&](Schedule& s) { s[producer].compute_at(consumer, g).store_in(Memory::private_).bind_threads({p}); }),
      "memory-scope", {"'producer'", "private", "'p'"}));
  EXPECT_TRUE(
      says(error_of([&](Schedule& s) { s[producer].bind_groups({g}).bind_threads({p}).store_in(Memory::local); }),
           "memory-scope", {"'producer'", "local", "(g, p)"}));
  EXPECT_TRUE(says(error_of([&](Schedule& s) {
                     s[producer].compute_inline();
                     s[consumer].store_in(Memory::private_);
                   }),
                   "memory-scope", {"'consumer'", "private", "(g, t)"}));
}

TEST(Schedules, AFillThatTransposesStillLoadsVectors) {
  const Axis y{"y", 13}, x{"x", 8};
  auto [input, producer, consumer, s] = TwoStages{{y, x}};
  const auto [group, row] = s[consumer].split(y, 4);
  s[consumer].bind_groups({group}).bind_threads({row, x});
  s[producer].compute_at(consumer, group).store_in(Memory::local).transform_layout({x, y}).vectorize(x, 4);
  EXPECT_THAT(compile(s, Target{}).source(), HasSubstr("*(__global const int4*)"));
  expect_evaluated({s});
}

// NVIDIA's compiler has crashed on a loop of unknown length whose body runs only in its first iteration.
TEST(Schedules, ALoopEndsWhereItsWorkDoes) {
  std::vector<Schedule> schedules;
  for (const int terms : {1, 2, 5}) {
    const Axis i{"i", 4}, k{"k", terms};
    const Tensor input = placeholder("input", i32, {4, terms});
    const Tensor total = compute("total", {i}, sum({k}, input(i, k)));
    Schedule& s = schedules.emplace_back(Pipeline{"totals", {input}, {total}});
    s[total].bind_threads({i}).split(k, 6);
    for (const bool is_lean : {false, true}) {
      const std::string source = compile(s, Target{.lean_loops = is_lean}).source();
      EXPECT_THAT(source, Not(HasSubstr("if (")));
      EXPECT_EQ(occurrences(source, "for ("), terms > 1) << source;
    }
  }
  expect_evaluated(schedules);
}

TEST(Schedules, AnUnboundStageIsNamedWithItsLine) {
  const Axis i{"i", 64};
  auto [input, producer, consumer, s] = TwoStages{{i}};
  s[consumer].bind_threads({i});
  EXPECT_TRUE(
      says(compile_error(s), "unbound-stage", {"schedules_test.cpp:", "'producer'", "s[producer].compute_inline();"}));
}

}  // namespace
}  // namespace weft::testing
