// Transforms of small tiles, in which each element has a formula of its own. A thread takes a whole tile, so that
// unrolling picks the formulas, and holds the stages before the output in registers.

#include "autoscheduler/spaces/tile_space.h"

#include <algorithm>
#include <cmath>

#include "autoscheduler/partition/fusion.h"
#include "autoscheduler/spaces/cost.h"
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

class TileSpace : public Space {
 public:
  TileSpace(TileTransform transform, Target target) : transform_(std::move(transform)), target_(std::move(target)) {
    std::vector<int> lanes{1, 2, 4};
    std::erase_if(lanes, [&](int count) { return !transform_.allows(count); });
    knobs_ = {{"lanes", lanes}, {"threads", up_to({1, 32, 64, 128, 256}, transform_.tiles)}};
    if (target_.max_threads >= 32 && transform_.tiles > 1) std::erase(knobs_[1].values, 1);
  }

  const std::vector<Knob>& knobs() const override { return knobs_; }

  std::optional<Estimate> estimate(const Config& config) const override {
    const double lanes = config[0], threads = config[1];
    const auto tiles = static_cast<double>(transform_.tiles),
               outputs = static_cast<double>(element_count(transform_.tile));
    const double accesses =
        outputs + std::max(transform_.held, static_cast<double>(transform_.task.bytes) / 4 / tiles - outputs);
    Work work{
        .groups = std::ceil(tiles / lanes / threads), .threads = threads, .registers = transform_.held * lanes + 32};
    if (lanes == 1) work.registers = std::min<double>(work.registers, target_.registers_per_thread);
    work.arithmetic = 0.6 * lanes * static_cast<double>(transform_.task.flops) / tiles;
    work.code_size = work.instructions = work.arithmetic + 4 * accesses + 60;
    work.round_trips = 3;
    work.load_cycles = std::ceil(threads / target_.wave_size) * accesses * lanes;
    work.global_bytes = threads * accesses * lanes * 4;
    work.useful_operations = static_cast<double>(transform_.task.flops);
    work.least_bytes = static_cast<double>(transform_.task.bytes);
    return estimate_time(work, target_, {4, 0, lanes, 0, threads, 0, 0, 0, 0, 0, 0, outputs, 0, 0, accesses});
  }

  Schedule schedule(const Config& config) const override {
    return transform_.schedule(config[0], [&](Stage& out, const Loops& tiles) {
      const auto [group, thread] = out.split(out.fuse(tiles), config[1]);
      out.bind_groups({group}).bind_threads({thread});
      return thread;
    });
  }

 private:
  TileTransform transform_;
  Target target_;
  std::vector<Knob> knobs_;
};

}  // namespace

TileTransform::TileTransform(Task whole_task, const Structure& structure)
    : task(std::move(whole_task)),
      output(structure.output),
      tile(tile_of(structure.axes, structure.schedule.state()[output].body)) {
  for (size_t d = 0; d < tile.size(); ++d) tiles *= ceil_div(output.shape()[d], tile[d]);
  for (const Tensor& stage : task.all(Trait::held))
    held = std::max(held, static_cast<double>(element_count(stage.shape())) / static_cast<double>(tiles));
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

std::unique_ptr<Space> make_tile_space(const Task& task, const Target& target, const Structure& structure) {
  return std::make_unique<TileSpace>(TileTransform(task, structure), target);
}

}  // namespace weft::autoscheduler
