// Softmax, norms and their like: reductions over each row, then an elementwise pass over it, all in one kernel.

#include <cmath>

#include "autoscheduler/partition/fusion.h"
#include "autoscheduler/spaces/gpu/cost.h"
#include "autoscheduler/spaces/gpu/spaces.h"

namespace weft::autoscheduler {
namespace {

constexpr int max_unrolled_steps = 16;

struct Tiling {
  int sharers;  // of one row
  int rows;     // of one group
};

class RowSpace : public KnobSpace<Tiling> {
 public:
  explicit RowSpace(const Subject& subject) : KnobSpace(subject) {
    std::tie(outer_, inner_) = axes_across_and_along_rows(task_, structure_);
    rows_ = points(outer_);
    length_ = points(inner_);
    // Either a group shares one row, or each of its threads has a row to itself.
    offer("threads_in_row", &Tiling::sharers, up_to({1, 8, 16, 32, 64, 128, 256, 512, 1024}, length_));
    offer("rows", &Tiling::rows, up_to({1, 16, 32, 64, 128, 256}, rows_));
  }

 private:
  std::optional<Estimate> estimate_tiling(const Tiling& t) const override {
    const double sharers = t.sharers;
    const double rows = t.rows;
    if (sharers > 1 && rows > 1) return std::nullopt;
    const auto passes = static_cast<double>(task_.all(Trait::row_total).size() + 1);
    const double steps = std::ceil(static_cast<double>(length_) / sharers);
    const double operations = static_cast<double>(task_.flops) / static_cast<double>(rows_ * length_) + 8 * passes;
    Work work{.groups = std::ceil(static_cast<double>(rows_) / rows), .threads = sharers * rows, .registers = 32};
    work.local_bytes = passes * combining_bytes(t.sharers, 16);
    work.instructions =
        steps * operations +
        (sharers > 1 ? passes * 4 * (sharers > ir::max_serial_slices ? 2 * std::sqrt(sharers) : sharers) : 0) + 20;
    work.round_trips = 1 + passes * (steps <= max_unrolled_steps ? 0.5 : steps / 4);
    work.barriers = sharers > 1 ? (passes - 1) * (sharers > ir::max_serial_slices ? 5 : 3) : 0;
    work.load_cycles =
        passes * steps * (sharers > 1 ? std::ceil(sharers / target_.wave_size) : rows * std::min(1.0, steps / 32));
    work.least_bytes = static_cast<double>(task_.bytes);
    work.global_bytes = work.least_bytes / work.groups;
    work.useful_operations = static_cast<double>(task_.flops);
    return estimate_time(work, {.space = GpuSpace::rows, .threads_n = rows, .slices = sharers, .steps = steps}, target_,
                         costs_);
  }

  Schedule schedule_tiling(const Tiling& t) const override {
    const int sharers = t.sharers;
    Schedule s = structure_.schedule;
    Stage out = s[structure_.output];
    const auto [steps, thread] = out.split(out.fuse(inner_), sharers);
    if (steps.extent() <= max_unrolled_steps) out.unroll({steps});
    std::vector<Axis> groups = outer_;
    std::vector<Axis> threads{thread};
    if (t.rows > 1) {
      const auto [group, row] = out.split(out.fuse(outer_), t.rows);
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

  std::vector<Axis> outer_;
  std::vector<Axis> inner_;
  int64_t rows_ = 1;
  int64_t length_ = 1;
};

}  // namespace

std::unique_ptr<Space> make_row_space(const Subject& subject) { return std::make_unique<RowSpace>(subject); }

}  // namespace weft::autoscheduler
