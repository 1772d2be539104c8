#include "schedules/lower/streams.h"

#include <algorithm>

#include "dsl/error.h"
#include "dsl/simplify.h"

namespace weft::ir {
namespace {

constexpr int64_t slot_alignment = 16;  // bytes

Stmt with_overlap(const Stmt& stmt, int overlap) {
  StmtNode node = *stmt;
  node.prefetch = 0;
  node.overlap = overlap;
  return std::make_shared<const StmtNode>(std::move(node));
}

// Whether `rest` is only a nest that runs in the background, and reads no tile but those of `fills`.
bool can_linger(const Kernel& kernel, const Block& fills, const Block& rest) {
  if (rest.size() != 1 || rest[0]->intrinsic != Intrinsic::group_matrix) return false;
  return std::ranges::all_of(tensors_read(rest), [&](const Tensor& read) {
    return kernel.buffer(read).memory != Memory::local || std::ranges::count(fills, read, &StmtNode::buffer) > 0;
  });
}

// `body`, with a first dimension of `slots` added to `tile`, and `slot` as its index.
Block add_slots(Kernel& kernel, const Tensor& tile, int slots, const Expr& slot, const Block& body) {
  KernelBuffer& buffer = *std::ranges::find(kernel.buffers, tile, &KernelBuffer::tensor);
  const int64_t stride = round_up(buffer.elements, slot_alignment / static_cast<int64_t>(size_of(tile.type())));
  Shape shape = tile.shape();
  shape.insert(shape.begin(), slots);
  const Tensor old = std::exchange(buffer.tensor, make_buffer(tile.name(), tile.type(), shape));
  buffer.dims.insert(buffer.dims.begin(), make_axis("slot", slots));
  buffer.position = flat_index({buffer.dims[0], buffer.position}, {slots, stride});
  buffer.elements = slots * stride;
  buffer.is_streamed = true;

  const auto in_slot = [&](std::vector<Expr> indices) {
    indices.insert(indices.begin(), slot);
    return indices;
  };
  const Block reading = rewrite_exprs(body, [&](const Expr& root) {
    return rewrite(root, [&](const Expr& e) {
      return e->op == Op::load && e->tensor == old ? make_load(buffer.tensor, in_slot(e->args), e->where) : e;
    });
  });
  return rewrite(reading, [&](const Stmt& stmt) -> Block {
    if (stmt->buffer != old) return {stmt};
    StmtNode node = *stmt;
    node.buffer = buffer.tensor;
    if (node.kind == StmtKind::store) node.indices = in_slot(node.indices);
    return {std::make_shared<const StmtNode>(std::move(node))};
  });
}

Block stream_loop(Kernel& kernel, const Axis& loop, const Block& fills, Block rest) {
  int slots = INT32_MAX;
  for (const Stmt& fill : fills) slots = std::min(slots, fill->prefetch + 1);
  const bool reuses_slots = loop.extent() > slots;
  if (!reuses_slots) slots = static_cast<int>(loop.extent());
  const bool lingers = can_linger(kernel, fills, rest) && (!reuses_slots || slots >= least_slots_to_spare);
  if (lingers) rest[0] = with_overlap(rest[0], 1);

  Block body;
  for (const Stmt& fill : fills) body.push_back(with_overlap(fill, reuses_slots ? slots - 1 - lingers : slots));
  body.push_back(make_barrier());
  append(body, rest);
  for (const Stmt& fill : fills) body = add_slots(kernel, fill->buffer, slots, simplify(loop % slots), body);
  return body;
}

}  // namespace

void stream_tiles(const ScheduleState& schedule, Kernel& kernel) {
  kernel.body = rewrite(Block(kernel.body), [&](const Stmt& stmt) -> Block {
    Block fills;
    Block rest;
    for (const Stmt& inner : stmt->body)
      (inner->prefetch > 0 && schedule[inner->stage].streams ? fills : rest).push_back(inner);
    for (const Stmt& fill : fills) {
      if (kernel.buffer(fill->buffer).memory == Memory::local) continue;
      fail("bad-prefetch", schedule[fill->stage].placed_at,
           fmt::format("cannot stream stage '{}': it is not in local memory", fill->stage.name()),
           {"prefetch computes a stage ahead in any memory"});
    }
    // One thread has nobody to wait for, and a prefetch serves it as well.
    if (fills.empty() || kernel.thread_count() == 1) return {stmt};
    return {with_body(stmt, stream_loop(kernel, stmt->vars[0], fills, std::move(rest)))};
  });
}

}  // namespace weft::ir
