#pragma once

// Fits the constants of the analytic model to measured trials.

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "autoscheduler/spaces/space.h"
#include "autoscheduler/tune/records.h"

namespace weft::refit {

/// The trials of one kernel that the model can estimate.
struct Kernel {
  std::string key;
  std::shared_ptr<const autoscheduler::Space> space;
  std::vector<autoscheduler::Config> configs;
  std::vector<double> microseconds;
};

/// Those of `tasks` that have enough trials to rank. Their spaces read `costs`.
std::vector<Kernel> measured_kernels(const std::vector<autoscheduler::Task>& tasks, const Target& target,
                                     const autoscheduler::Records& records,
                                     const std::shared_ptr<const autoscheduler::Costs>& costs);

/// How the model's cycles become a measured time. A fit keeps it, so that other costs in cycles keep their meaning.
struct Clock {
  double launch_microseconds = 0;
  double cycles_per_microsecond = 1;

  /// The one that suits the present constants best.
  static Clock of(std::span<const Kernel> kernels);
};

struct Errors {
  double first_choice = 1;  ///< The time of the trial that the model ranks first over the best: a geometric mean.
  double time = 1;          ///< The factor by which a trial's estimate is typically off.
};
Errors errors_on(std::span<const Kernel> kernels, const Clock& clock);

/// Changes `costs`, which the kernels' spaces read, but for those whose names start with one of `kept`. Returns the
/// others that bear on the kernels.
std::vector<const autoscheduler::Cost*> fit(std::span<const Kernel> kernels, const Clock& clock,
                                            autoscheduler::Costs& costs, const std::vector<std::string>& kept = {});

}  // namespace weft::refit
