#pragma once

// Schedules for bands of lengths, and which of them a call runs.

#include <string>
#include <vector>

#include "schedules/state.h"

namespace weft::ir {

/// `schedule` itself, and then each of its bands. Throws if a band has bands, or is of another pipeline.
std::vector<const Schedule*> with_bands(const Schedule& schedule);

/// The product of `lengths`, with 1 for 0.
Extent size_of_call(const std::vector<Var>& lengths);
/// 1 for the calls that fit `band`, and else 0.
Extent fits(const BandSchedule& band);

std::vector<std::string> names_of(const std::vector<Var>& lengths);

}  // namespace weft::ir
