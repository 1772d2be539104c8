#pragma once

// Which of the tensors between kernels go in images, on a target with `fast_images`.

#include <string_view>

#include "autoscheduler/partition/fusion.h"
#include "autoscheduler/partition/task.h"

namespace weft::autoscheduler {

/// Marks the images of each task: those that the user put in image memory, and those that gain by it.
void choose_images(const ir::ScheduleState& schedule, const std::vector<Role>& roles, const Target& target,
                   std::vector<Choice>& choices);

/// Once the kernels' traces are replayed, moves their tensors into those images. One that turns out not to be written
/// in whole texels stays a buffer, and so do weights that this target has no room for, whatever a record says.
void store_in_images(Schedule& schedule, const std::vector<ScheduledKernel>& kernels, const Target& target);

/// The task's kernel as a network launches it. A pipeline's own inputs and outputs are buffers, so other kernels copy
/// those that are images in and out, and those that lie in the network's arena take an offset.
Schedule as_launched(const ScheduledKernel& kernel, const Target& target);
/// Whether a launch with this label is such a copy.
bool is_image_copy(std::string_view label);

}  // namespace weft::autoscheduler
