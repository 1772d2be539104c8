#pragma once

// Searches a space with the analytic model alone.

#include <optional>

#include "autoscheduler/spaces/space.h"

namespace weft::autoscheduler {

/// The best of a few configs at random, if any of them has an estimate.
std::optional<Config> some_config(const Space& space);

}  // namespace weft::autoscheduler
