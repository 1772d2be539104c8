// Kernels as lowering makes them, each damaged in every place where one kind of damage can be done.

#include <algorithm>

#include "dsl/error.h"
#include "dsl/traverse.h"
#include "schedules/lower/lower.h"
#include "schedules/verify/verify.h"
#include "tests/support/refusal.h"
#include "tests/support/tiled_convolution.h"

namespace weft::ir {
namespace {

using ::testing::AnyOf;
using ::testing::HasSubstr;

/// A stencil whose producer is staged as a region, with a halo and with tails.
Schedule staged_stencil() {
  Tensor image = placeholder("image", f32, {31, 39});
  Axis y{"y", 29}, x{"x", 37}, k{"k", 3}, row{"row", 31};
  Tensor across = compute("across", {row, x}, image(row, x) + image(row, x + 2));
  Tensor out = compute("out", {y, x}, sum({k}, across(y + k, x)));
  Schedule s{Pipeline{"stencil", {image}, {out}}};
  auto [yo, xo, yi, xi] = s[out].tile(y, x, 8, 8);
  s[out].bind_groups({yo, xo}).bind_threads({yi, xi});
  s[across].compute_at(out, xo).store_in(Memory::local);
  return s;
}

class Damage : public ::testing::TestWithParam<bool> {
 protected:
  Damage()
      : schedule(GetParam() ? testing::tiled_convolution({3, 29, 29, 44}, 44) : staged_stencil()),
        kernel(lower(schedule, schedule.pipeline().outputs()[0], Target{})) {}

  static Diagnostic check(const Kernel& damaged) {
    return testing::refusal([&] { verify(damaged, Target{}); });
  }

  /// The verdict on each kernel that comes of applying `damage` to just one statement of this kind.
  std::vector<Diagnostic> damage_each(StmtKind kind, const std::function<Block(const Stmt&)>& damage) const {
    std::vector<Diagnostic> verdicts;
    while (true) {
      std::size_t seen = 0;
      Kernel damaged = kernel;
      damaged.body = rewrite(kernel.body, [&](const Stmt& stmt) {
        return stmt->kind == kind && seen++ == verdicts.size() ? damage(stmt) : Block{stmt};
      });
      if (seen == verdicts.size()) break;
      verdicts.push_back(check(damaged));
    }
    EXPECT_FALSE(verdicts.empty());
    return verdicts;
  }

  Schedule schedule;
  Kernel kernel;
};

TEST_P(Damage, NoneIsAccepted) { EXPECT_TRUE(testing::says(check(kernel), "accepted", {})); }

TEST_P(Damage, DropABarrier) {
  for (const Diagnostic& verdict : damage_each(StmtKind::barrier, [](const Stmt&) { return Block{}; })) {
    EXPECT_TRUE(testing::says(verdict, "race", {"no barrier between", "writes", "reads"}));
  }
}

TEST_P(Damage, GuardABarrier) {
  const auto guard = [&](const Stmt& stmt) { return Block{make_guard(kernel.threads[0] < 1, {stmt})}; };
  for (const Diagnostic& verdict : damage_each(StmtKind::barrier, guard)) {
    EXPECT_TRUE(testing::says(verdict, "divergent-barrier", {"only some threads"}));
  }
}

TEST_P(Damage, DropTheGuardOfATail) {
  Kernel damaged = kernel;
  damaged.body = rewrite(kernel.body, [](const Stmt& s) { return s->kind == StmtKind::guard ? s->body : Block{s}; });
  EXPECT_TRUE(testing::says(check(damaged), "out-of-bounds", {"at ", ", but '"}));

  const auto drop_around_result = [&](const Stmt& guard) {
    bool holds_result = false;
    visit(guard->body, [&](const Stmt& s) { holds_result |= s->buffer == kernel.root; });
    return holds_result ? guard->body : Block{guard};
  };
  damaged.body = rewrite(kernel.body,
                         [&](const Stmt& s) { return s->kind == StmtKind::guard ? drop_around_result(s) : Block{s}; });
  EXPECT_TRUE(testing::says(check(damaged), "out-of-bounds", {"stage 'out' writes 'out'"}));
}

TEST_P(Damage, DropAStore) {
  int caught = 0;
  const std::vector<Diagnostic> verdicts = damage_each(StmtKind::store, [](const Stmt&) { return Block{}; });
  for (const Diagnostic& verdict : verdicts)
    caught += verdict.code == "unwritten-read" || verdict.code == "unwritten-result";
  // Only a kernel that leaves out the update of an accumulator is still safe.
  int updates = 0;
  visit(kernel.body, [&](const Stmt& s) {
    updates += s->kind == StmtKind::store && std::ranges::count(tensors_read(s->value), s->buffer) > 0;
  });
  EXPECT_EQ(caught + updates, verdicts.size());
}

TEST_P(Damage, ShrinkABuffer) {
  for (std::size_t i = 0; i < kernel.buffers.size(); ++i) {
    const KernelBuffer& buffer = kernel.buffers[i];
    if (buffer.memory == Memory::global) continue;
    Kernel damaged = kernel;
    damaged.buffers[i].elements = element_count(buffer.tensor.shape()) - 1;
    EXPECT_TRUE(testing::says(check(damaged), "out-of-bounds", {"does not fit its storage"}));

    if (buffer.tensor.rank() == 0 || buffer.tensor.shape().back() == 1) continue;
    Shape shape = buffer.tensor.shape();
    --shape.back();
    const Tensor smaller = placeholder(buffer.tensor.name(), buffer.tensor.type(), shape);
    const auto read_smaller = [&](const Expr& e) {
      return e->tensor == buffer.tensor ? make_load(smaller, e->args) : e;
    };
    damaged = kernel;
    damaged.buffers[i].tensor = smaller;
    damaged.body = rewrite_exprs(kernel.body, [&](const Expr& e) { return rewrite(e, read_smaller); });
    damaged.body = rewrite(damaged.body, [&](const Stmt& s) {
      return Block{s->kind == StmtKind::store && s->buffer == buffer.tensor
                       ? make_store(smaller, s->indices, s->value, s->stage)
                       : s};
    });
    EXPECT_TRUE(testing::says(check(damaged), "out-of-bounds", {"writes", shape_text(shape)}));
  }
}

TEST_P(Damage, ShiftAnIndex) {
  for (const KernelBuffer& buffer : kernel.buffers) {
    for (int dimension = 0; dimension < buffer.tensor.rank(); ++dimension) {
      for (const int shift : {-1, 1}) {
        SCOPED_TRACE(fmt::format("index {} of {} by {}", dimension, buffer.tensor.name(), shift));
        const auto shifted = [&](std::vector<Expr> indices) {
          indices[dimension] = indices[dimension] + shift;
          return indices;
        };
        const auto shift_load = [&](const Expr& e) {
          return e->tensor == buffer.tensor ? with_args(e, shifted(e->args)) : e;
        };
        Kernel damaged = kernel;
        damaged.body = rewrite(kernel.body, [&](const Stmt& s) {
          if (s->kind != StmtKind::store) return Block{s};
          const bool is_result = buffer.tensor == kernel.root && s->buffer == kernel.root;
          return Block{make_store(s->buffer, is_result ? shifted(s->indices) : s->indices,
                                  rewrite(s->value, shift_load), s->stage)};
        });
        EXPECT_THAT(check(damaged).str(), AnyOf(HasSubstr("[out-of-bounds]"), HasSubstr("[unwritten-read]")));
      }
    }
  }
}

TEST_P(Damage, ShortenTheLaunch) {
  Kernel damaged = kernel;
  const Axis& last = kernel.groups.back();
  const Axis fewer{"fewer", last.extent() - 1};
  damaged.groups.back() = fewer;
  damaged.body.insert(damaged.body.begin(), make_let(last, fewer));
  EXPECT_TRUE(testing::says(check(damaged), "unwritten-result", {"no thread writes out("}));
}

INSTANTIATE_TEST_SUITE_P(Kernels, Damage, ::testing::Bool(),
                         [](const auto& info) { return info.param ? "convolution" : "stencil"; });

}  // namespace
}  // namespace weft::ir
