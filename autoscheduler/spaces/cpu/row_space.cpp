// Softmax, norms and their like on a CPU: a thread makes every pass over a row while it is in its cache.

#include <cmath>

#include "autoscheduler/partition/fusion.h"
#include "autoscheduler/spaces/cost.h"
#include "autoscheduler/spaces/cpu/spaces.h"

namespace weft::autoscheduler {
namespace {

class RowSpace : public Space {
 public:
  RowSpace(Task task, Target target, Structure structure)
      : task_(std::move(task)), target_(std::move(target)), structure_(std::move(structure)) {
    std::tie(outer_, inner_) = axes_across_and_along_rows(task_, structure_);
    knobs_ = {{"lanes", up_to({1, 2, 4, 8, 16}, element_count(ir::extents_of(inner_)))}};
  }

  const std::vector<Knob>& knobs() const override { return knobs_; }

  std::optional<Estimate> estimate(const Config& config) const override {
    const double lanes = config[0];
    const double steps = std::ceil(points(inner_) / lanes);
    const double registers = std::ceil(lanes / ir::VectorUnit(target_).lanes);
    const auto totals = static_cast<double>(task_.all(Trait::row_total).size());
    const double operations = static_cast<double>(task_.flops) / points(structure_.axes);
    const CpuWork step{.arithmetic = registers * operations,
                       .loads = registers * (totals + 1),
                       .stores = registers,
                       .overhead = 2 * (totals + 1),
                       .latency = 4 * totals};
    const double tail = steps * lanes > points(inner_) ? 30 : 0;
    return estimate_cpu_time(points(outer_), steps * step.cycles() + 3 * lanes * totals + tail, target_,
                             {3, 0, 0, lanes, 0, steps});
  }

  Schedule schedule(const Config& config) const override {
    Schedule s = structure_.schedule;
    Stage out = s[structure_.output];
    // The outer loop of one iteration is where the totals go, even if there is only one row.
    const Axis row = out.fuse(inner_);
    const auto [once, whole] = out.split(row, row.extent());
    out.vectorize(out.split(whole, config[0])[1]).parallel(outer_);
    for (const Tensor& tensor : task_.all(Trait::row_total)) {
      Stage total = s[tensor].compute_at(structure_.output, once);
      total.vectorize(total.split(total.fuse(total.reduction_loops()), config[0])[1]);
    }
    return s;
  }

 private:
  Task task_;
  Target target_;
  Structure structure_;
  Loops outer_;
  Loops inner_;
  std::vector<Knob> knobs_;
};

}  // namespace

std::unique_ptr<Space> make_cpu_row_space(const Task& task, const Target& target, Structure structure) {
  return std::make_unique<RowSpace>(task, target, std::move(structure));
}

}  // namespace weft::autoscheduler
