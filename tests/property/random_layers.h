#pragma once

// Layers that tensor cores can run, and schedules for them that the tuner might try. Random primitives almost never
// arrange what an instruction needs.

#include <set>
#include <string>

#include "tests/property/random_pipeline.h"
#include "weft/schedule.h"
#include "weft/target.h"

namespace weft::testing {

/// One to three matrix products or convolutions of f16, each reading the last.
RandomPipeline random_layers(Random& random);

/// Takes any way to run each part, and any config of each kernel's space. Returns the primitives that this used.
std::set<std::string> schedule_from_spaces(Schedule& schedule, const Target& target, Random& random);

}  // namespace weft::testing
