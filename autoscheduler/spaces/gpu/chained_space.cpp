// What a chain changes in any space: a kernel has only a share of a compute unit, and each schedule ends with `chain`.

#include <algorithm>

#include "autoscheduler/spaces/gpu/spaces.h"
#include "schedules/lower/phases.h"

namespace weft::autoscheduler {
namespace {

class ChainedSpace : public Space {
 public:
  explicit ChainedSpace(std::unique_ptr<Space> space) : space_(std::move(space)) {}

  const std::vector<Knob>& knobs() const override { return space_->knobs(); }
  std::optional<Estimate> estimate(const Config& config) const override { return space_->estimate(config); }
  Schedule schedule(const Config& config) const override {
    Schedule schedule = space_->schedule(config);
    schedule[schedule.pipeline().outputs()[0]].chain();
    return schedule;
  }

 private:
  std::unique_ptr<Space> space_;
};

}  // namespace

Target within_chain(Target target) {
  target.registers_per_resident_thread =
      target.registers_per_resident_thread * target.threads_per_unit / ir::chain_threads;
  target.registers_per_thread = std::min(target.registers_per_thread, target.registers_per_resident_thread);
  target.max_threads = target.threads_per_unit = ir::chain_threads;
  return target;
}

std::unique_ptr<Space> in_chain(std::unique_ptr<Space> space) {
  return std::make_unique<ChainedSpace>(std::move(space));
}

}  // namespace weft::autoscheduler
