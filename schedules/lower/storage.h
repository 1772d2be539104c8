#pragma once

// Where each element of a buffer lives, and the barriers that sharing local memory calls for.

#include "schedules/state.h"

namespace weft::ir {

/// A dense buffer of `tensor`'s own shape.
KernelBuffer dense_storage(const Tensor& tensor, Memory memory, const Tensor& stage);
/// The storage of `tile`, which holds all or part of `stage`, in the stage's layout and with its padding.
KernelBuffer stage_storage(const StageState& stage, const Tensor& tile, Memory memory);
/// `tensor` where `state` lies, which keeps the layout of its largest shape so that it can grow.
KernelBuffer state_storage(const Tensor& tensor, const Tensor& state);
/// The storage of an input, a state, a constant or a root stage. `pitch` is the run-time stride of a pitched input.
KernelBuffer global_storage(const ScheduleState& schedule, const Tensor& tensor, const Var& pitch = {});

/// Gives each local buffer its offset. Buffers whose lifetimes are disjoint may overlap.
void plan_local_memory(Kernel& kernel);
/// Adds the barriers between conflicting accesses to local memory. The offsets must be final.
void insert_barriers(Kernel& kernel);

}  // namespace weft::ir
