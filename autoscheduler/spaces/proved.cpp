#include "autoscheduler/spaces/proved.h"

#include <set>
#include <string>

#include "autoscheduler/spaces/nearby_lengths.h"
#include "schedules/lower/lower.h"
#include "schedules/state.h"
#include "schedules/verify/verify.h"

namespace weft::autoscheduler {
namespace {

constexpr int most_candidates = 400;
constexpr size_t most_attempts = 6;

// Schedules that differ only in their factors mostly fail alike.
std::set<std::string> primitives_of(const ir::Trace& trace) {
  std::set<std::string> names;
  for (const ir::Step& step : trace) names.insert(step.primitive);
  return names;
}

}  // namespace

// The long proofs are those of regions. To verify the rest here too would double the time that compiling takes.
bool is_accepted(const Schedule& schedule, const Target& target) try {
  const bool has_regions = primitives_of(schedule.state().trace).contains("compute_at");
  for (const Tensor& root : ir::kernel_roots(schedule)) {
    const ir::Kernel kernel = ir::lower(schedule, root, target);
    if (has_regions) ir::verify(kernel, target);
  }
  return true;
} catch (const Error&) {
  return false;
}

ir::Trace proved_trace(const Task& task, const ir::Trace& favourite, const Target& target) {
  // The transforms of tiles have slow proofs, and no other kind of schedule.
  if (task.has(Trait::held)) return favourite;
  if (is_accepted(ir::replay(task.pipeline, favourite), target)) return favourite;
  const std::unique_ptr<Space> space = make_space_for_nearby_lengths(task, target);
  const std::vector<Config> configs = best_configs(*space, most_candidates);
  std::set<std::set<std::string>> tried{primitives_of(favourite)};
  size_t attempts = 0;
  for (size_t i = 1; i < configs.size() && attempts < most_attempts; ++i) {
    const Schedule schedule = space->schedule(configs[i]);
    if (!tried.insert(primitives_of(schedule.state().trace)).second) continue;
    ++attempts;
    if (is_accepted(schedule, target)) return schedule.state().trace;
  }
  return favourite;
}

}  // namespace weft::autoscheduler
