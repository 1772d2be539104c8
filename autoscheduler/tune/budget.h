#pragma once

// Shares the trials among the kernels of a network.

#include <cstddef>
#include <map>
#include <optional>
#include <vector>

#include "autoscheduler/partition/launch_price.h"
#include "autoscheduler/partition/task.h"
#include "weft/autoschedule.h"

namespace weft::autoscheduler {

/// The distinct kernels of some schedules, and the choices among them.
struct Workload {
  using Alternative = std::vector<int>;  // indices into `tasks`

  std::vector<Task> tasks;
  std::vector<std::vector<Alternative>> choices;  // with no records, a build takes the first of each
  LaunchCosts launch_costs{Target{}};
  std::map<int, double> importance;          // of the tasks for which it is not 1: see `Choice`
  std::vector<std::size_t> pipeline_starts;  // the first choice of each schedule after the first
};

Workload find_workload(const std::vector<Schedule>& schedules, const Target& target);

/// How one kernel's search stands.
struct Standing {
  double microseconds = 0;  // the best time, or an estimate while there is none
  int trials = 0;           // with those under way
  int stale_trials = 0;     // since the last gain worth having
  bool measured = false;
  bool exhausted = false;  // its space has no candidate left
  bool chained = false;
  bool is_stencil_chain = false;
};

/// Trials without a gain, after which a guided search gives a kernel up.
constexpr int patience = 250;

/// The kernels that together take less than this share of a pipeline's time cannot matter to it.
constexpr double negligible_share = 0.01;

/// For each kernel, whether it is measured and cannot matter to any pipeline that has it.
std::vector<bool> find_negligible(const Workload& workload, const std::vector<Standing>& standings);

/// Whether the options allow the kernel another trial.
bool is_open(const Standing& standing, const TuneOptions& options);

/// The kernel with the best claim to the next trial, if any has one. A worker keeps the data of its `last` kernel.
std::optional<std::size_t> next_kernel(const Workload& workload, const std::vector<Standing>& standings,
                                       const TuneOptions& options, std::optional<std::size_t> last);

/// How often each kernel runs if every choice takes its fastest alternative.
std::vector<int> count_launches(const Workload& workload, const std::vector<Standing>& standings);

/// For each kernel, the chance that the network ends up using it. It is 1 for those of the fastest alternatives.
std::vector<double> chances_of_use(const Workload& workload, const std::vector<Standing>& standings);

/// For each kernel, in proportion to the network's time that its next trial may be expected to save.
std::vector<double> expected_gains(const Workload& workload, const std::vector<Standing>& standings);

}  // namespace weft::autoscheduler
