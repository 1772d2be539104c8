#pragma once

// Takes one way for each choice and one schedule for each kernel, and applies them to the whole pipeline.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "autoscheduler/partition/task.h"

namespace weft::autoscheduler {

/// `find_choices` for each band of lengths, with the analytic model's favourite first, less the ways that it puts too
/// far behind to be worth measuring.
std::vector<Choice> find_promising_choices(const Schedule& schedule, const Target& target);

/// The best that is known for a key. If every trial failed, the time is infinite and there is no trace.
struct Tuned {
  std::function<ir::Trace()> read_trace;  // called only for the kernels that are used
  double microseconds = 0;
};
using TunedLookup = std::function<std::optional<Tuned>(const std::string& key)>;

/// Completes `schedule`. A kernel takes its tuned trace if `lookup` (which may be empty) has one, else its default. The
/// kernels of its bands follow its own. A choice takes the alternative that `Judge` names, or if `prefers_records` any
/// that was measured.
std::vector<ScheduledKernel> complete_schedule(Schedule& schedule, const Target& target, const TunedLookup& lookup,
                                               bool prefers_records = false);

}  // namespace weft::autoscheduler
