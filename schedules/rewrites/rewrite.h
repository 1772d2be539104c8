#pragma once

// Other definitions of stages, written in the DSL. Finding one changes nothing, so the autoscheduler can weigh it
// before it is applied.

#include <optional>

#include "schedules/state.h"

namespace weft::ir {

struct Replacement {
  Rewrite how;
  std::vector<Tensor> stages;
  std::vector<Expr> bodies;  // of each of those, in terms of its own axes, with no reduction

  // The new stages that the bodies depend on. Any other is best inlined.
  std::vector<Tensor> kernels;  // in the order of their launches
  std::vector<Tensor> held;     // small tiles, which belong in registers
  Tensor weights;               // computed when compiling
};

/// Nothing if `stages` do not have the structure that `how` needs. Only `Rewrite::merge` takes several.
std::optional<Replacement> find_replacement(const ScheduleState& schedule, Rewrite how,
                                            const std::vector<Tensor>& stages);

/// Adds the new tensors to `schedule` and returns them.
std::vector<Tensor> apply(const Replacement& replacement, ScheduleState& schedule, const Location& where = {});

/// The enumerator's own name.
const char* name_of(Rewrite how);

// Each leaves `how` and `stages` to `find_replacement`.
std::optional<Replacement> winograd(const ScheduleState& schedule, const Tensor& stage, int tile);
std::optional<Replacement> channels_last(const ScheduleState& schedule, const Tensor& stage);
std::optional<Replacement> merge(const ScheduleState& schedule, const std::vector<Tensor>& stages);

}  // namespace weft::ir
