#pragma once

// Takes one way for each choice and one schedule for each kernel, and applies them to the whole pipeline.

#include <functional>
#include <optional>

#include "autoscheduler/partition/task.h"

namespace weft::autoscheduler {

/// `find_choices`, with the analytic model's favourite first, less the rewrites that it puts too far behind to be worth
/// measuring.
std::vector<Choice> find_promising_choices(const Schedule& schedule, const Target& target);

/// The best that is known for a key. If every trial failed, the trace is empty and the time infinite.
struct Tuned {
  std::string trace;  // `Schedule::to_json` of a schedule of the task's pipeline
  double microseconds = 0;
};
using TunedLookup = std::function<std::optional<Tuned>(const std::string& key)>;

struct ScheduledKernel {
  Task task;
  std::string trace;
  bool tuned = false;
};

/// Completes `schedule`. A kernel takes its tuned trace if `lookup` (which may be empty) has one, else its default. A
/// choice takes the analytic model's favourite, unless it was measured and another was faster.
std::vector<ScheduledKernel> complete_schedule(Schedule& schedule, const Target& target, const TunedLookup& lookup);

}  // namespace weft::autoscheduler
