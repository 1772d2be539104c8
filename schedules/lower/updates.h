#pragma once

// Which stages write a state where it lies, and the order of launches that allows it.

#include <optional>
#include <vector>

#include "schedules/state.h"

namespace weft::ir {

/// What the kernel of `stage` writes, if that is part of a state. All of the stage then lies in the state's storage.
std::optional<Update> update_by(const ScheduleState& schedule, const Tensor& stage);
/// The scheduled body of such a stage, for the elements in the window.
Expr window_body(const ScheduleState& schedule, const Tensor& stage);

/// Every stage that runs, each after its producers, and each update after all that it can let read the old values.
std::vector<Tensor> stages_in_launch_order(const ScheduleState& schedule);

/// Whether the window lies past the state's present elements, so that writing it changes none of them.
bool only_appends(const Update& update);

/// The kernel that copies what changed from `state.next` into the state, with no buffers yet. Nothing if no element
/// can change. For a CPU, `threads` is 0.
std::optional<Kernel> copy_to_state(const State& state, int threads);

}  // namespace weft::ir
