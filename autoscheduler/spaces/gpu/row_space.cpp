// Softmax, norms and their like: reductions over each row, then an elementwise pass over it, all in one kernel.

#include <cmath>

#include "autoscheduler/partition/fusion.h"
#include "autoscheduler/partition/structure.h"
#include "autoscheduler/spaces/cost.h"

namespace weft::autoscheduler {
namespace {

constexpr int max_unrolled_steps = 16;

class RowSpace : public Space {
 public:
  RowSpace(Task task, Target target, Structure structure)
      : task_(std::move(task)), target_(std::move(target)), structure_(std::move(structure)) {
    std::tie(outer_, inner_) = axes_across_and_along_rows(task_, structure_);
    rows_ = element_count(ir::extents_of(outer_));
    length_ = element_count(ir::extents_of(inner_));
    // Either a group shares one row, or each of its threads has a row to itself.
    knobs_ = {{"threads_in_row", up_to({1, 8, 16, 32, 64, 128, 256, 512, 1024}, length_)},
              {"rows", up_to({1, 16, 32, 64, 128, 256}, rows_)}};
  }

  const std::vector<Knob>& knobs() const override { return knobs_; }

  std::optional<Estimate> estimate(const Config& config) const override {
    const double sharers = config[0];
    const double rows = config[1];
    if (sharers > 1 && rows > 1) return std::nullopt;
    const auto passes = static_cast<double>(task_.all(Trait::row_total).size() + 1);
    const double steps = std::ceil(static_cast<double>(length_) / sharers);
    const double operations = static_cast<double>(task_.flops) / static_cast<double>(rows_ * length_) + 8 * passes;
    Work work{.groups = std::ceil(static_cast<double>(rows_) / rows), .threads = sharers * rows, .registers = 32};
    work.local_bytes = passes * combining_bytes(config[0], 16);
    work.instructions =
        steps * operations + (sharers > 1 ? passes * 4 * (sharers > 32 ? 2 * std::sqrt(sharers) : sharers) : 0) + 20;
    work.round_trips = 1 + passes * (steps <= max_unrolled_steps ? 0.5 : steps / 4);
    work.barriers = sharers > 1 ? (passes - 1) * (sharers > 32 ? 5 : 3) : 0;
    work.load_cycles =
        passes * steps * (sharers > 1 ? std::ceil(sharers / target_.wave_size) : rows * std::min(1.0, steps / 32));
    work.least_bytes = static_cast<double>(task_.bytes);
    work.global_bytes = work.least_bytes / work.groups;
    work.useful_operations = static_cast<double>(task_.flops);
    return estimate_time(work, target_, {3, 0, 0, 0, rows, sharers, steps});
  }

  Schedule schedule(const Config& config) const override {
    const int sharers = config[0];
    Schedule s = structure_.schedule;
    Stage out = s[structure_.output];
    const auto [steps, thread] = out.split(out.fuse(inner_), sharers);
    if (steps.extent() <= max_unrolled_steps) out.unroll({steps});
    std::vector<Axis> groups = outer_;
    std::vector<Axis> threads{thread};
    if (config[1] > 1) {
      const auto [group, row] = out.split(out.fuse(outer_), config[1]);
      groups = {group};
      threads.insert(threads.begin(), row);
    }
    out.bind_groups(groups).bind_threads(threads);
    for (const Tensor& tensor : task_.all(Trait::row_total)) {
      Stage total =
          s[tensor].compute_at(structure_.output, thread).store_in(sharers > 1 ? Memory::local : Memory::private_);
      const auto [terms, slice] = total.split(total.fuse(total.reduction_loops()), sharers);
      if (terms.extent() <= max_unrolled_steps) total.unroll({terms});
      if (sharers > 1) total.bind_threads({slice});
    }
    return s;
  }

 private:
  Task task_;
  Target target_;
  Structure structure_;
  std::vector<Axis> outer_;
  std::vector<Axis> inner_;
  int64_t rows_ = 1;
  int64_t length_ = 1;
  std::vector<Knob> knobs_;
};

}  // namespace

std::unique_ptr<Space> make_row_space(const Task& task, const Target& target, Structure structure) {
  return std::make_unique<RowSpace>(task, target, std::move(structure));
}

}  // namespace weft::autoscheduler
