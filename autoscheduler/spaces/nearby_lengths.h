#pragma once

#include <memory>

#include "autoscheduler/spaces/space.h"

namespace weft::autoscheduler {

/// The task's space, whose estimates are a mean over shorter and longer calls too. A tile that fills a GPU exactly at
/// one length leaves much of it idle at the next.
std::unique_ptr<Space> make_space_for_nearby_lengths(const Task& task, const Target& target);

}  // namespace weft::autoscheduler
