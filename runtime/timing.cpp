#include "runtime/timing.h"

#include <algorithm>

namespace weft::runtime {
namespace {

double run_once(Executable& executable) {
  const auto start = Clock::now();
  executable.launch_all();
  executable.context().finish();
  return us_since(start);
}

}  // namespace

std::vector<double> time_runs(Executable& executable, const RunTiming& options) {
  executable.context().finish();
  // The first run may compile, so it is not charged to the budget.
  if (options.warmups > 0) run_once(executable);
  const auto start = Clock::now();
  const auto spent = [&] { return us_since(start) / 1e6; };
  for (uint32_t i = 1; i < options.warmups && spent() < options.budget_seconds / 4; ++i) run_once(executable);
  std::vector<double> times;
  do {
    times.push_back(run_once(executable));
  } while (times.size() < options.runs && spent() < options.budget_seconds);
  return times;
}

std::vector<double> time_launches(Executable& executable, const LaunchTiming& options) {
  run_once(executable);
  std::vector<double> times = executable.time_each_launch(options);
  // A launch that updates the arena in place has now done so many times.
  if (times.size() > 1) {
    executable.clear_status();
    run_once(executable);
  }
  return times;
}

double us_since(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

double median(std::vector<double> values) {
  if (values.empty()) return 0;
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace weft::runtime
