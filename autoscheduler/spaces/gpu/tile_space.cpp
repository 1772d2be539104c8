// Transforms of small tiles on a GPU: a thread takes one tile of a vector of channels.

#include <algorithm>
#include <cmath>

#include "autoscheduler/spaces/gpu/cost.h"
#include "autoscheduler/spaces/gpu/spaces.h"
#include "autoscheduler/spaces/tile_transform.h"

namespace weft::autoscheduler {
namespace {

const Cost arithmetic_share{"tiles.arithmetic_share", 0.6};  // of the operations as written, that unrolling leaves
const Cost access_instructions{"tiles.access_instructions", 4};
const Cost start_instructions{"tiles.start_instructions", 60};
const Cost round_trips{"tiles.round_trips", 3};
constexpr double base_registers = 32;

struct Tiling {
  int lanes;
  int threads;
};

class TileSpace : public KnobSpace<Tiling> {
 public:
  explicit TileSpace(const Subject& subject) : KnobSpace(subject), transform_(task_, structure_) {
    std::vector<int> lanes{1, 2, 4};
    std::erase_if(lanes, [&](int count) { return !transform_.allows(count); });
    std::vector<int> threads = up_to({1, 32, 64, 128, 256}, transform_.tiles);
    if (target_.max_threads >= 32 && transform_.tiles > 1) std::erase(threads, 1);
    offer("lanes", &Tiling::lanes, lanes);
    offer("threads", &Tiling::threads, threads);
  }

 private:
  std::optional<Estimate> estimate_tiling(const Tiling& t) const override {
    const double tiles = real(transform_.tiles);
    const double outputs = real(element_count(transform_.tile));
    const double accesses = outputs + std::max(transform_.held, real(task_.bytes) / 4 / tiles - outputs);
    Work work{.groups = std::ceil(tiles / t.lanes / t.threads),
              .threads = real(t.threads),
              .registers = transform_.held * t.lanes + base_registers};
    if (t.lanes == 1) work.registers = std::min<double>(work.registers, target_.registers_per_thread);
    work.arithmetic = costs_[arithmetic_share] * t.lanes * real(task_.flops) / tiles;
    work.code_size = work.instructions =
        work.arithmetic + costs_[access_instructions] * accesses + costs_[start_instructions];
    work.round_trips = costs_[round_trips];
    work.load_cycles = std::ceil(work.threads / target_.wave_size) * accesses * t.lanes;
    work.global_bytes = work.threads * accesses * t.lanes * 4;
    work.useful_operations = real(task_.flops);
    work.least_bytes = real(task_.bytes);
    const Details details{
        .space = GpuSpace::tiles, .columns = t.lanes, .threads_n = t.threads, .tile_m = outputs, .loads = accesses};
    return estimate_time(work, details, target_, costs_);
  }

  Schedule schedule_tiling(const Tiling& t) const override {
    return transform_.schedule(t.lanes, [&](Stage& out, const Loops& tiles) {
      const auto [group, thread] = out.split(out.fuse(tiles), t.threads);
      out.bind_groups({group}).bind_threads({thread});
      return thread;
    });
  }

  TileTransform transform_;
};

}  // namespace

std::unique_ptr<Space> make_tile_space(const Subject& subject) { return std::make_unique<TileSpace>(subject); }

}  // namespace weft::autoscheduler
