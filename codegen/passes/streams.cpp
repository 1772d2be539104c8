// Starts the fills of streamed tiles as early as their proof allows.

#include "schedules/lower/streams.h"

#include <algorithm>

#include "codegen/passes/passes.h"
#include "dsl/simplify.h"
#include "schedules/lengths.h"

namespace weft::ir {
namespace {

bool awaits_products(const Stmt& stmt) {
  return stmt->kind == StmtKind::instruction && stmt->instruction == AsyncOp::await_products;
}

Block pipeline_loop(const Stmt& loop, bool in_background) {
  const auto first_other = std::ranges::find_if_not(loop->body, is_streamed_fill);
  if (first_other == loop->body.begin()) return {loop};
  const Axis& var = loop->vars[0];
  const int lead = loop->body[0]->overlap;
  const auto instruction = [&](AsyncOp which, int constant = 0) {
    return in_background ? Block{make_instruction(which, constant)} : Block{};
  };
  // Every iteration commits a batch, if only an empty one, so that the count of those to leave pending is a constant.
  const auto fill = [&](const Expr& iteration) {
    const Expr exists = simplify(is_below(iteration, var.length()));
    Block block;
    if (as_int(exists) != 0)
      block =
          guarded(exists, substitute_and_simplify({loop->body.begin(), first_other}, {{var.node().get(), iteration}}));
    append(block, instruction(AsyncOp::commit_copies));
    return block;
  };

  Block body(first_other, loop->body.end());
  // While the tensor cores work, if they do so in the background. Else as soon as the slot is free.
  auto place = std::ranges::find_if(body, awaits_products);
  if (place == body.end()) place = std::ranges::find(body, StmtKind::barrier, &StmtNode::kind) + 1;
  const Block refill = fill(simplify(make_cast(i64, var) + lead));
  body.insert(place, refill.begin(), refill.end());
  Block waiting = instruction(AsyncOp::await_copies, lead - 1);
  append(waiting, body);
  const Axis first = make_axis("first", lead);
  return {make_loop(first, LoopKind::unrolled, fill(first)), with_body(loop, std::move(waiting))};
}

}  // namespace

Block pipeline_streams(const Block& body, bool in_background) {
  return rewrite(body, [&](const Stmt& stmt) {
    return stmt->kind == StmtKind::loop ? pipeline_loop(stmt, in_background) : Block{stmt};
  });
}

}  // namespace weft::ir
