#pragma once

// The rewrites that are worth weighing against a pipeline's own kernels.

#include "autoscheduler/partition/fusion.h"
#include "autoscheduler/partition/task.h"
#include "schedules/rewrites/rewrite.h"

namespace weft::autoscheduler {

/// The new kernels of a replacement, then those of `roots` as they are once it is applied.
using CutRewritten = std::function<std::vector<Task>(ir::Replacement, const std::vector<Tensor>& roots)>;

/// Adds alternatives to the choices that have only one, and joins the choices of siblings that may be merged.
void offer_rewrites(const ir::ScheduleState& schedule, const std::vector<Role>& roles, const Target& target,
                    const CutRewritten& cut, std::vector<Choice>& choices);

}  // namespace weft::autoscheduler
