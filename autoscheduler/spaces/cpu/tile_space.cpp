// Transforms of small tiles on a CPU, a vector of channels at a time.

#include <cmath>

#include "autoscheduler/spaces/cpu/cost.h"
#include "autoscheduler/spaces/cpu/spaces.h"
#include "autoscheduler/spaces/tile_transform.h"

namespace weft::autoscheduler {
namespace {

const Cost arithmetic_share{"cpu_tiles.arithmetic_share", 0.6};  // of the operations as written, that unrolling leaves

struct Tiling {
  int lanes;
};

class CpuTileSpace : public KnobSpace<Tiling> {
 public:
  explicit CpuTileSpace(const Subject& subject) : KnobSpace(subject), transform_(task_, structure_) {
    std::vector<int> lanes{1, 2, 4, 8, 16};
    std::erase_if(lanes, [&](int count) { return !transform_.allows(count); });
    offer("lanes", &Tiling::lanes, lanes);
  }

 private:
  std::optional<Estimate> estimate_tiling(const Tiling& t) const override {
    const ir::VectorUnit unit(target_);
    const double lanes = t.lanes;
    const double registers = std::ceil(lanes / unit.lanes);
    const auto tiles = static_cast<double>(transform_.tiles);
    const auto bytes = static_cast<double>(transform_.task.bytes);
    const double values = std::max(transform_.held, static_cast<double>(element_count(transform_.tile)));
    const double spilled = std::max(0.0, registers * values - unit.registers);
    const CpuWork work{
        .arithmetic = costs_[arithmetic_share] * registers * static_cast<double>(transform_.task.flops) / tiles,
        .loads = registers * values + spilled,
        .stores = registers * static_cast<double>(element_count(transform_.tile)) + spilled,
        .overhead = 2 * values};
    // A tile's values lie far apart, so a cache line is gone before its other part is used.
    const double waste = std::max(1.0, std::sqrt(16 / lanes));
    const double cycles = tiles / lanes * work.cycles(costs_) + waste * bytes * cycles_per_byte(bytes, costs_);
    const double tasks = std::min(tiles / lanes, 8.0 * target_.compute_units);
    return estimate_cpu_time(tasks, cycles / tasks, {.space = CpuSpace::tiles, .lanes = lanes, .terms = values},
                             target_, costs_);
  }

  Schedule schedule_tiling(const Tiling& t) const override {
    return transform_.schedule(t.lanes, [](Stage& out, const Loops& tiles) {
      const Axis tile = out.fuse(tiles);
      out.parallel({tile});
      return tile;
    });
  }

  TileTransform transform_;
};

}  // namespace

std::unique_ptr<Space> make_cpu_tile_space(const Subject& subject) { return std::make_unique<CpuTileSpace>(subject); }

}  // namespace weft::autoscheduler
