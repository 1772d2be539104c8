#include <algorithm>

#include "codegen/passes/passes.h"
#include "dsl/simplify.h"
#include "schedules/lengths.h"
#include "schedules/lower/storage.h"

namespace weft::ir {
namespace {

// A produce cut in two: computing its values into one slot of a private buffer, and storing them from there.
class Prefetch {
 public:
  Prefetch(Kernel& kernel, const StmtNode& produce, int64_t slots)
      : tile_(produce.buffer), slot_(make_axis("slot", slots)) {
    std::vector<Axis> loops{slot_};
    cut(kernel, produce.body, loops, compute_, commit_);
  }

  Block compute(const Axis& loop, const Expr& iteration, const Expr& slot) const {
    return at(compute_, loop, iteration, slot);
  }
  Block commit(const Axis& loop, const Expr& iteration, const Expr& slot) const {
    return at(commit_, loop, iteration, slot);
  }

 private:
  Block at(const Block& block, const Axis& loop, const Expr& iteration, const Expr& slot) const {
    return substitute_and_simplify(block, {{loop.node().get(), iteration}, {slot_.node().get(), slot}});
  }

  void cut(Kernel& kernel, const Block& block, std::vector<Axis>& loops, Block& compute, Block& commit) const {
    for (const Stmt& stmt : block) {
      if (stmt->kind == StmtKind::store && stmt->buffer == tile_) {
        const Tensor held = make_buffer(tile_.name() + "_next", tile_.type(), {element_count(extents_of(loops))});
        kernel.buffers.push_back(dense_storage(held, Memory::private_, stmt->stage));
        const Expr position = flat_index(as_exprs(loops), extents_of(loops));
        compute.push_back(make_store(held, {position}, stmt->value, stmt->stage));
        commit.push_back(make_store(tile_, stmt->indices, make_load(held, {position}), stmt->stage));
        continue;
      }
      const bool is_loop = stmt->kind == StmtKind::loop;
      Block inner_compute;
      Block inner_commit;
      if (is_loop) loops.push_back(stmt->vars[0]);
      cut(kernel, stmt->body, loops, inner_compute, inner_commit);
      if (is_loop) loops.pop_back();
      // Registers can be indexed only by the loops that are unrolled.
      const bool unrolls =
          is_loop && stmt->loop_kind == LoopKind::serial && is_static(stmt->vars[0]) && !inner_commit.empty();
      const Stmt shell = unrolls ? make_loop(stmt->vars[0], LoopKind::unrolled, {}) : stmt;
      compute.push_back(with_body(shell, std::move(inner_compute)));
      if (!inner_commit.empty()) commit.push_back(with_body(shell, std::move(inner_commit)));
    }
  }

  Tensor tile_;
  Axis slot_;
  Block compute_;
  Block commit_;
};

Block pipeline_loop(Kernel& kernel, const Stmt& loop) {
  const Axis& var = loop->vars[0];
  int64_t depth = 0;
  for (const Stmt& stmt : loop->body) depth = std::max<int64_t>(depth, stmt->prefetch);
  if (depth == 0 || var.extent() == 1) return {loop};
  depth = std::min(depth, var.extent());

  // The loop is unrolled by the depth, so that each slot is a fixed set of registers.
  const Axis outer = depth == 1 ? var : make_loop_axis(var.name(), split_length(var.length(), depth));
  const Axis slot = make_axis("slot", depth);
  const Expr iteration = simplify(flat_index({outer, slot}, {outer.extent(), depth}));
  const Expr ahead = simplify(make_cast(i64, iteration) + depth);
  Block prologue;
  Block body;
  Block refills;
  const auto refill = [&] {
    const Expr more = simplify(is_below(ahead, var.length()));
    if (!refills.empty() && as_int(more) != 0) append(body, guarded(more, refills));
    refills.clear();
  };
  for (const Stmt& stmt : loop->body) {
    if (stmt->prefetch > 0) {
      const Prefetch prefetch(kernel, *stmt, depth);
      append(prologue, prefetch.compute(var, slot, slot));
      append(body, prefetch.commit(var, iteration, slot));
      append(refills, prefetch.compute(var, ahead, slot));
      continue;
    }
    // The next loads start once every tile is stored, and then overlap the arithmetic.
    if (stmt->kind != StmtKind::produce && stmt->kind != StmtKind::barrier) refill();
    append(body, depth == 1 ? Block{stmt} : substitute_and_simplify({stmt}, {{var.node().get(), iteration}}));
  }
  refill();
  body = {make_loop(slot, LoopKind::unrolled, guarded(simplify(is_below(iteration, var.length())), std::move(body)))};
  prologue = guarded(simplify(is_below(slot, var.length())), std::move(prologue));
  return {make_loop(slot, LoopKind::unrolled, std::move(prologue)), make_loop(outer, loop->loop_kind, std::move(body))};
}

}  // namespace

void pipeline_prefetches(Kernel& kernel) {
  const Block pipelined = rewrite(kernel.body, [&](const Stmt& stmt) {
    return stmt->kind == StmtKind::loop ? pipeline_loop(kernel, stmt) : Block{stmt};
  });
  kernel.body =
      rewrite(pipelined, [](const Stmt& stmt) { return stmt->kind == StmtKind::produce ? stmt->body : Block{stmt}; });
}

}  // namespace weft::ir
