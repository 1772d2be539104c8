#include "autoscheduler/spaces/tile_transform.h"

#include <algorithm>

#include "autoscheduler/partition/fusion.h"
#include "dsl/traverse.h"

namespace weft::autoscheduler {
namespace {

using ir::Op;

constexpr int64_t max_side = 8;

// For each axis, how many consecutive points have different formulas: conditions test it, or its remainder.
Shape tile_of(const std::vector<Axis>& axes, const Expr& body) {
  Shape tile(axes.size(), 1);
  ir::visit(body, [&](const Expr& e) {
    if (e->op != Op::select || e->args[0]->op != Op::eq || !ir::as_int(e->args[0]->args[1])) return e->has_load;
    const Expr& tested = e->args[0]->args[0];
    const ir::Var& var = (tested->op == Op::mod ? tested->args[0] : tested)->var;
    const int axis = var ? ir::index_of(axes, Axis(var)) : -1;
    if (axis >= 0 && tested->range.within(0, max_side - 1)) tile[axis] = std::max(tile[axis], tested->range.max + 1);
    return true;
  });
  return tile;
}

Axis split_off_lanes(Stage& stage, const Axis& loop, int lanes) {
  const auto [rest, lane] = stage.split(loop, lanes);
  stage.vectorize(lane);
  return rest;
}

}  // namespace

TileTransform::TileTransform(Task whole_task, const Structure& structure)
    : task(std::move(whole_task)),
      output(structure.output),
      tile(tile_of(structure.axes, structure.schedule.state()[output].body)) {
  for (size_t d = 0; d < tile.size(); ++d) tiles *= ceil_div(task.typical(output.axes()[d]), tile[d]);
  for (const Tensor& stage : task.all(Trait::held))
    held = std::max(held, static_cast<double>(task.typical(stage.extents())) / static_cast<double>(tiles));
}

bool TileTransform::allows(int lanes) const {
  const int64_t channels = output.shape().back();
  const auto has_channels = [&](const Tensor& stage) { return stage.shape().back() == channels; };
  return lanes == 1 ||
         (tile.back() == 1 && channels % lanes == 0 && std::ranges::all_of(task.all(Trait::held), has_channels));
}

Schedule TileTransform::schedule(int lanes, const std::function<Axis(Stage&, const Loops&)>& place) const {
  const std::vector<Tensor> tiles_held = task.all(Trait::held);
  Schedule s = Structure::merged(task, tiles_held);
  Stage out = s[output];
  std::vector<Axis> outer = output.axes();
  std::vector<Axis> unrolled;
  for (size_t d = 0; d < tile.size(); ++d) {
    if (tile[d] == 1) continue;
    const auto [whole, within] = out.split(outer[d], tile[d]);
    outer[d] = whole;
    unrolled.push_back(within);
  }
  if (lanes > 1) outer.back() = split_off_lanes(out, outer.back(), lanes);
  const Axis each_tile = place(out, outer);
  out.unroll(unrolled);
  for (auto stage = tiles_held.rbegin(); stage != tiles_held.rend(); ++stage) {
    Stage inner = s[*stage].compute_at(output, each_tile).store_in(Memory::private_);
    std::vector<Axis> loops = stage->axes();
    if (lanes > 1) loops.back() = split_off_lanes(inner, loops.back(), lanes);
    inner.unroll(loops);
  }
  return s;
}

}  // namespace weft::autoscheduler
