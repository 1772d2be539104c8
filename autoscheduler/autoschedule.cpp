#include "weft/autoschedule.h"

#include <set>
#include <utility>

#include "autoscheduler/tune/records.h"
#include "dsl/error.h"

namespace weft {
namespace autoscheduler {
namespace {

void require_records(const std::vector<ScheduledKernel>& kernels, const Target& target, const Records& records) {
  std::vector<std::string> missed;
  for (const ScheduledKernel& kernel : kernels) {
    if (!kernel.tuned) missed.push_back("'" + kernel.task.label + "'");
  }
  if (missed.empty()) return;
  std::set<std::string> others;
  for (const Record& record : records.trials) {
    if (record.target != target.name) others.insert("'" + record.target + "'");
  }
  std::vector<std::string> notes{"they are " + join(missed)};
  if (!others.empty())
    notes.push_back("records for " + join({others.begin(), others.end()}) + " serve no other target");
  fail(
      "missing-record", {},
      fmt::format("{} of {} kernels have no tuning record for target '{}'", missed.size(), kernels.size(), target.name),
      notes);
}

}  // namespace

std::vector<ScheduledKernel> complete_from_records(Schedule& schedule, const Target& target, const Records& records,
                                                   bool strict) {
  const auto best = records.best(target.name);
  Schedule completed = schedule;
  auto kernels = complete_schedule(
      completed, target,
      [&](const std::string& key) -> std::optional<Tuned> {
        const auto found = best.find(key);
        if (found == best.end()) return std::nullopt;
        const Record& record = *found->second;
        if (!record.usable()) return Tuned{nullptr, record.cost()};
        return Tuned{[&record] { return ir::trace_from_json(record.trace); }, record.cost()};
      },
      strict);
  if (strict) require_records(kernels, target, records);
  schedule = std::move(completed);
  return kernels;
}

}  // namespace autoscheduler

std::vector<KernelOrigin> autoschedule(Schedule& schedule, const Target& target, const AutoscheduleOptions& options) {
  using namespace autoscheduler;
  const Records records = options.records.empty() ? Records{} : read_records(options.records);
  std::vector<KernelOrigin> origins;
  for (const ScheduledKernel& kernel : complete_from_records(schedule, target, records, options.strict)) {
    origins.push_back({kernel.task.label, kernel.tuned});
  }
  return origins;
}

}  // namespace weft
