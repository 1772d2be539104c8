#pragma once

#include "schedules/state.h"

namespace weft::ir {

/// The loops and guards of `root` and of the stages that are computed inside it, with their local and private buffers.
/// A read that no tile covers still names its stage. There are no barriers and no global buffers yet.
Kernel build_nests(const ScheduleState& schedule, const StageState& root);

}  // namespace weft::ir
