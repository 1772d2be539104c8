#pragma once

#include <memory>

#include "autoscheduler/spaces/space.h"

namespace weft::autoscheduler {

/// `space`, less the schedules that would split a texel, and with a choice of memory for the weights.
std::unique_ptr<Space> with_images(std::unique_ptr<Space> space, const Task& task, const Target& target);

}  // namespace weft::autoscheduler
