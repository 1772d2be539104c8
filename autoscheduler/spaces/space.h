#pragma once

// The schedules that are worth trying for a kernel, derived from its structure.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "autoscheduler/costs.h"
#include "autoscheduler/partition/task.h"

namespace weft::autoscheduler {

/// One decision. Its values ascend, so neighbours in the list give similar schedules.
struct Knob {
  std::string name;
  std::vector<int> values;
};

/// For each knob, one of its values.
using Config = std::vector<int>;

/// What the analytic model makes of a config.
struct Estimate {
  double cycles = 0;
  /// For a learned model. The length and the meaning are the same for every space, so it can learn across kernels.
  std::vector<float> features;
};

class Space {
 public:
  virtual ~Space() = default;

  virtual const std::vector<Knob>& knobs() const = 0;
  /// Nothing if the config passes a limit of the target, or is a pointless twin of another. Takes under a microsecond
  /// or two.
  virtual std::optional<Estimate> estimate(const Config& config) const = 0;
  /// A whole schedule of the task's pipeline, for a config that has an estimate.
  virtual Schedule schedule(const Config& config) const = 0;
};

std::unique_ptr<Space> make_space(const Task& task, const Target& target);
/// The same with other constants than the profile's. Each estimate reads them anew.
std::unique_ptr<Space> make_space(const Task& task, const Target& target, std::shared_ptr<const Costs> costs);

/// Up to `count` configs, best first by the analytic model, and at least one. The first is the default schedule.
std::vector<Config> best_configs(const Space& space, int count);

}  // namespace weft::autoscheduler
