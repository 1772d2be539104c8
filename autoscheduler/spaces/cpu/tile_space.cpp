// Transforms of small tiles on a CPU, a vector of channels at a time.

#include <cmath>

#include "autoscheduler/spaces/cpu/spaces.h"
#include "autoscheduler/spaces/tile_space.h"

namespace weft::autoscheduler {
namespace {

class CpuTileSpace : public Space {
 public:
  CpuTileSpace(TileTransform transform, Target target) : transform_(std::move(transform)), target_(std::move(target)) {
    std::vector<int> lanes{1, 2, 4, 8, 16};
    std::erase_if(lanes, [&](int count) { return !transform_.allows(count); });
    knobs_ = {{"lanes", lanes}};
  }

  const std::vector<Knob>& knobs() const override { return knobs_; }

  std::optional<Estimate> estimate(const Config& config) const override {
    const ir::VectorUnit unit(target_);
    const double lanes = config[0];
    const double registers = std::ceil(lanes / unit.lanes);
    const auto tiles = static_cast<double>(transform_.tiles);
    const auto bytes = static_cast<double>(transform_.task.bytes);
    const double values = std::max(transform_.held, static_cast<double>(element_count(transform_.tile)));
    const double spilled = std::max(0.0, registers * values - unit.registers);
    const CpuWork work{.arithmetic = 0.6 * registers * static_cast<double>(transform_.task.flops) / tiles,
                       .loads = registers * values + spilled,
                       .stores = registers * static_cast<double>(element_count(transform_.tile)) + spilled,
                       .overhead = 2 * values};
    // A tile's values lie far apart, so a cache line is gone before its other part is used.
    const double waste = std::max(1.0, std::sqrt(16 / lanes));
    const double cycles = tiles / lanes * work.cycles() + waste * bytes * cycles_per_byte(bytes);
    const double tasks = std::min(tiles / lanes, 8.0 * target_.compute_units);
    return estimate_cpu_time(tasks, cycles / tasks, target_, {4, 0, 0, lanes, 0, values});
  }

  Schedule schedule(const Config& config) const override {
    return transform_.schedule(config[0], [](Stage& out, const Loops& tiles) {
      const Axis tile = out.fuse(tiles);
      out.parallel({tile});
      return tile;
    });
  }

 private:
  TileTransform transform_;
  Target target_;
  std::vector<Knob> knobs_;
};

}  // namespace

std::unique_ptr<Space> make_cpu_tile_space(const Task& task, const Target& target, const Structure& structure) {
  return std::make_unique<CpuTileSpace>(TileTransform(task, structure), target);
}

}  // namespace weft::autoscheduler
