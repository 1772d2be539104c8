#pragma once

// What every rewrite starts from: a convolution or a dense layer, known by its structure.

#include <optional>

#include "schedules/state.h"

namespace weft::ir {

/// A stage whose one reduction sums `data_factor * weight_factor`. Each factor is a load, cast and perhaps less
/// a zero point.
struct WeightedSum {
  Tensor stage;
  std::vector<Axis> terms;
  Expr data;
  Expr weight;  // known when compiling
  Expr data_factor;
  Expr weight_factor;
  Expr zero_weight;  // which adds nothing
  int filter = 0;    // the one axis of the stage that the weight depends on, and the data does not

  static std::optional<WeightedSum> of(const ScheduleState& schedule, const Tensor& stage);

  const Axis& filter_axis() const { return stage->axes[filter]; }
  /// The sum of the same factors of other loads. Halves are not rounded.
  Expr sum_of(const std::vector<Axis>& axes, const Expr& other_data, const Expr& other_weight) const;
  /// The stage's body, given the value of its sum.
  Expr with_total(const Expr& total) const;
};

/// `e` with `by` in place of each `part`.
Expr replaced(const Expr& e, const Expr& part, const Expr& by);
/// The distinct loads in `e`, but for those in the indices of others.
std::vector<Expr> loads_in(const Expr& e);
/// Axes of the same names and extents, for another stage.
std::vector<Axis> copies_of(const std::vector<Axis>& axes);
/// `e`, with `values` for `axes`.
Expr at_point(const Expr& e, const std::vector<Axis>& axes, const std::vector<Expr>& values);

}  // namespace weft::ir
