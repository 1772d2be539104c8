#pragma once

// Cuts the range of a pipeline's lengths into a few bands, each of which is scheduled for one typical call.

#include <cstdint>
#include <vector>

#include "dsl/extent.h"
#include "weft/schedule.h"
#include "weft/target.h"

namespace weft::autoscheduler {

struct Band {
  Schedule schedule;  // as the user left it for these calls, with no bands of its own
  /// The band is for the calls in which the product of `lengths` is at most `limit`. The first has none.
  std::vector<ir::Var> lengths;
  std::int64_t limit = 0;
  ir::LengthValues typical;  // of each length of the pipeline
  double size = 1;           // the product, in a typical call
};

/// The band of the longest calls, and then the others in the order in which a call tries them. They are the schedule's
/// own, if it has any. A static pipeline has one.
std::vector<Band> find_bands(const Schedule& schedule, const Target& target);

}  // namespace weft::autoscheduler
