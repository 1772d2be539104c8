// A fill that transposes must store its lanes one by one. By way of registers, it can still load whole vectors.

#include "codegen/passes/passes.h"
#include "schedules/lower/storage.h"

namespace weft::ir {
namespace {

bool is_transposing(const Kernel& kernel, const StmtNode& store, const Axis& lane) {
  const KernelBuffer& tile = kernel.buffer(store.buffer);
  if (tile.memory != Memory::local || tile.is_streamed || store.value->op == Op::combine ||
      stride_along(store.indices[0], lane).value_or(0) <= 1)
    return false;
  bool loads_vectors = false;
  visit(store.value, [&](const Expr& e) {
    loads_vectors |=
        e->op == Op::load && kernel.buffer(e->tensor).memory == Memory::global && stride_along(e->args[0], lane) == 1;
    return e->has_load;
  });
  return loads_vectors;
}

}  // namespace

void transpose_in_registers(Kernel& kernel) {
  kernel.body = rewrite(kernel.body, [&](const Stmt& loop) -> Block {
    if (loop->kind != StmtKind::loop || loop->loop_kind != LoopKind::vectorized) return {loop};
    const Axis& lane = loop->vars[0];
    return rewrite({loop}, [&](const Stmt& stmt) -> Block {
      if (stmt->kind != StmtKind::store || !is_transposing(kernel, *stmt, lane)) return {stmt};
      const Tensor held = make_buffer(stmt->buffer.name() + "_lanes", stmt->buffer.type(), {lane.extent()});
      kernel.buffers.push_back(dense_storage(held, Memory::private_, stmt->stage));
      return {make_store(held, {lane}, stmt->value, stmt->stage),
              make_store(stmt->buffer, stmt->indices, make_load(held, {lane}), stmt->stage)};
    });
  });
}

}  // namespace weft::ir
