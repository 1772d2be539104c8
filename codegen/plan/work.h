#pragma once

// What a launch does, for reports.

#include "codegen/formulas.h"
#include "schedules/loop_ir.h"
#include "schedules/state.h"

namespace weft::ir {

/// Sets `flops` by the definitions of the stages that the kernel of `root` covers, so that recomputing and padding do
/// not count as work.
void count_operations(const ScheduleState& schedule, const Tensor& root, Formulas& formulas, runtime::Launch& launch);

/// Sets `bytes_moved`, as if each element of each global tensor were moved once.
void count_bytes(const Kernel& kernel, Formulas& formulas, runtime::Launch& launch);

}  // namespace weft::ir
