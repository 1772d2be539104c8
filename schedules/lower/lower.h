#pragma once

#include <vector>

#include "schedules/loop_ir.h"
#include "weft/target.h"

namespace weft::ir {

/// The stages that get a kernel, in the order of their launches.
std::vector<Tensor> kernel_roots(const Schedule& schedule);

/// The kernel of one of `kernel_roots`, ready for the verifier. Throws if the schedule leaves a stage unbound, crosses
/// a memory scope, or places a stage where a reader cannot see it.
Kernel lower(const Schedule& schedule, const Tensor& root, const Target& target, const PassObserver& observer = {});

}  // namespace weft::ir
