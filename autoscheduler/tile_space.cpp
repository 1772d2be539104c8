// Transforms of small tiles, in which each element has a formula of its own. A thread takes a whole tile, so that
// unrolling picks the formulas, and holds the stages before the output in registers.

#include <algorithm>
#include <cmath>

#include "autoscheduler/cost.h"
#include "autoscheduler/fusion.h"
#include "autoscheduler/structure.h"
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

class TileSpace : public Space {
 public:
  TileSpace(Task task, Target target, const Structure& structure)
      : task_(std::move(task)),
        target_(std::move(target)),
        output_(structure.output),
        tile_(tile_of(structure.axes, structure.schedule.state()[output_].body)) {
    for (size_t d = 0; d < tile_.size(); ++d) tiles_ *= ceil_div(output_.shape()[d], tile_[d]);
    const int64_t channels = output_.shape().back();
    const bool has_lanes = tile_.back() == 1 && std::ranges::all_of(task_.held, [&](const Tensor& stage) {
                             return stage.shape().back() == channels;
                           });
    std::vector<int> lanes{1, 2, 4};
    std::erase_if(lanes, [&](int count) { return count > 1 && (!has_lanes || channels % count != 0); });
    knobs_ = {{"lanes", lanes}, {"threads", up_to({1, 32, 64, 128, 256}, tiles_)}};
    if (target_.max_threads >= 32 && tiles_ > 1) std::erase(knobs_[1].values, 1);
    for (const Tensor& stage : task_.held)
      held_ = std::max(held_, static_cast<double>(element_count(stage.shape())) / static_cast<double>(tiles_));
  }

  const std::vector<Knob>& knobs() const override { return knobs_; }

  std::optional<Estimate> estimate(const Config& config) const override {
    const double lanes = config[0], threads = config[1];
    const auto tiles = static_cast<double>(tiles_), outputs = static_cast<double>(element_count(tile_));
    const double accesses = outputs + std::max(held_, static_cast<double>(task_.bytes) / 4 / tiles - outputs);
    Work work{.groups = std::ceil(tiles / lanes / threads), .threads = threads, .registers = held_ * lanes + 32};
    if (lanes == 1) work.registers = std::min<double>(work.registers, target_.registers_per_thread);
    work.arithmetic = 0.6 * lanes * static_cast<double>(task_.flops) / tiles;
    work.code_size = work.instructions = work.arithmetic + 4 * accesses + 60;
    work.round_trips = 3;
    work.load_cycles = std::ceil(threads / target_.wave_size) * accesses * lanes;
    work.global_bytes = threads * accesses * lanes * 4;
    work.useful_operations = static_cast<double>(task_.flops);
    work.least_bytes = static_cast<double>(task_.bytes);
    return estimate_time(work, target_, {4, 0, lanes, 0, threads, 0, 0, 0, 0, 0, 0, outputs, 0, 0, accesses});
  }

  Schedule schedule(const Config& config) const override {
    const int lanes = config[0];
    Schedule s(task_.pipeline);
    for (const Tensor& stage : task_.pipeline.stages()) {
      if (stage != output_ && std::ranges::count(task_.held, stage) == 0) s[stage].compute_inline();
    }
    Stage out = s[output_];
    std::vector<Axis> outer = output_.axes();
    std::vector<Axis> unrolled;
    for (size_t d = 0; d < tile_.size(); ++d) {
      if (tile_[d] == 1) continue;
      const auto [tile, within] = out.split(outer[d], tile_[d]);
      outer[d] = tile;
      unrolled.push_back(within);
    }
    if (lanes > 1) outer.back() = split_off_lanes(out, outer.back(), lanes);
    const auto [group, thread] = out.split(out.fuse(outer), config[1]);
    out.bind_groups({group}).bind_threads({thread}).unroll(unrolled);
    for (auto stage = task_.held.rbegin(); stage != task_.held.rend(); ++stage) {
      Stage held = s[*stage].compute_at(output_, thread).store_in(Memory::private_);
      std::vector<Axis> loops = stage->axes();
      if (lanes > 1) loops.back() = split_off_lanes(held, loops.back(), lanes);
      held.unroll(loops);
    }
    return s;
  }

 private:
  static Axis split_off_lanes(Stage& stage, const Axis& loop, int lanes) {
    const auto [rest, lane] = stage.split(loop, lanes);
    stage.vectorize(lane);
    return rest;
  }

  Task task_;
  Target target_;
  Tensor output_;
  Shape tile_;
  int64_t tiles_ = 1;
  double held_ = 0;  // values of one tile, in the largest stage
  std::vector<Knob> knobs_;
};

}  // namespace

std::unique_ptr<Space> make_tile_space(const Task& task, const Target& target, const Structure& structure) {
  return std::make_unique<TileSpace>(task, target, structure);
}

}  // namespace weft::autoscheduler
