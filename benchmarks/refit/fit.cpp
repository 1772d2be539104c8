#include "benchmarks/refit/fit.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "autoscheduler/tune/search.h"

namespace weft::refit {

using namespace autoscheduler;

namespace {

constexpr std::size_t least_trials = 4;
// Estimates within this share of each other count as nearly tied, which makes the loss smooth.
constexpr double tie = 0.04;
constexpr double time_weight = 0.5;
// Holds a constant near its old value unless several kernels gain by a change.
constexpr double inertia = 0.04;
constexpr double steps[] = {2, 1.5, 1.5, 1.25, 1.25, 1.25, 1.12, 1.12, 1.12, 1.05, 1.05, 1.05};

/// Infinite for a trial that the constants now rule out.
std::vector<double> cycles_of(const Kernel& kernel) {
  std::vector<double> cycles;
  for (const Config& config : kernel.configs) {
    const std::optional<Estimate> estimate = kernel.space->estimate(config);
    cycles.push_back(estimate ? estimate->cycles : std::numeric_limits<double>::infinity());
  }
  return cycles;
}

/// The mean square of the error in the logarithm of time. No trial counts for more than a factor of e.
double squared_error(const Kernel& kernel, const std::vector<double>& cycles, const Clock& clock) {
  double total = 0;
  for (std::size_t i = 0; i < cycles.size(); ++i) {
    const double estimate = clock.launch_microseconds + cycles[i] / clock.cycles_per_microsecond;
    total += std::min(1.0, std::pow(std::log(estimate / kernel.microseconds[i]), 2));
  }
  return total / static_cast<double>(cycles.size());
}

/// What trusting the model loses, in the logarithm of time, and how far off its estimates are.
double loss_of(const Kernel& kernel, const Clock& clock) {
  const std::vector<double> cycles = cycles_of(kernel);
  const double least = std::ranges::min(cycles), best = std::ranges::min(kernel.microseconds);
  if (std::isinf(least)) return least;
  double regret = 0, weights = 0;
  for (std::size_t i = 0; i < cycles.size(); ++i) {
    const double weight = std::pow(least / cycles[i], 1 / tie);
    regret += weight * std::log(kernel.microseconds[i] / best);
    weights += weight;
  }
  return regret / weights + time_weight * squared_error(kernel, cycles, clock);
}

/// Descends along one constant at a time.
class Fitter {
 public:
  Fitter(std::span<const Kernel> kernels, const Clock& clock, Costs& costs)
      : kernels_(kernels), clock_(clock), costs_(costs), start_(costs) {
    for (const Kernel& kernel : kernels) losses_.push_back(loss_of(kernel, clock));
  }

  std::vector<const Cost*> run(const std::vector<std::string>& kept) {
    // Most constants bear on one kind of space, and only its kernels need be estimated again.
    std::vector<std::pair<const Cost*, std::vector<std::size_t>>> reach;
    for (const Cost* cost : Cost::all()) {
      if (std::ranges::any_of(kept, [&](const std::string& prefix) { return cost->name.starts_with(prefix); }))
        continue;
      if (auto affected = kernels_affected_by(*cost); !affected.empty()) reach.emplace_back(cost, std::move(affected));
    }
    std::ranges::sort(reach, {}, [](const auto& entry) { return entry.first->name; });
    for (const double step : steps) {
      for (const auto& [cost, affected] : reach) {
        if (!improves(*cost, step, affected)) improves(*cost, 1 / step, affected);
      }
    }
    std::vector<const Cost*> fitted(reach.size());
    std::ranges::transform(reach, fitted.begin(), [](const auto& entry) { return entry.first; });
    return fitted;
  }

 private:
  std::vector<std::size_t> kernels_affected_by(const Cost& cost) {
    std::vector<std::size_t> affected;
    for (std::size_t i = 0; i < kernels_.size(); ++i) {
      const auto changes_it = [&](double factor) {
        costs_[cost] = start_[cost] * factor;
        return loss_of(kernels_[i], clock_) != losses_[i];
      };
      if (changes_it(4) || changes_it(0.25)) affected.push_back(i);
    }
    costs_[cost] = start_[cost];
    return affected;
  }

  /// Scales the constant by `factor`, if that lowers the loss.
  bool improves(const Cost& cost, double factor, const std::vector<std::size_t>& affected) {
    const double before = costs_[cost];
    const auto penalty = [&](double value) { return inertia * std::pow(std::log(value / start_[cost]), 2); };
    costs_[cost] *= factor;
    std::vector<double> losses = losses_;
    double change = penalty(costs_[cost]) - penalty(before);
    for (const std::size_t i : affected) change += (losses[i] = loss_of(kernels_[i], clock_)) - losses_[i];
    if (change < 0) {
      losses_ = std::move(losses);
    } else {
      costs_[cost] = before;
    }
    return change < 0;
  }

  std::span<const Kernel> kernels_;
  Clock clock_;
  Costs& costs_;
  const Costs start_;
  std::vector<double> losses_;
};

}  // namespace

std::vector<Kernel> measured_kernels(const std::vector<Task>& tasks, const Target& target, const Records& records,
                                     const std::shared_ptr<const Costs>& costs) {
  std::map<std::string, std::vector<const Record*>> trials;
  for (const Record& record : records.trials) {
    if (record.target == target.name && record.failure.empty()) trials[record.key].push_back(&record);
  }
  std::vector<Kernel> kernels;
  for (const Task& task : tasks) {
    const auto own = trials.extract(task.key);
    if (own.empty() || own.mapped().size() < least_trials) continue;
    Kernel kernel{task.key, make_space(task, target, costs)};
    for (const Record* record : own.mapped()) {
      const std::optional<Config> config = parse_config(*kernel.space, record->config);
      if (!config || !kernel.space->estimate(*config)) continue;
      kernel.configs.push_back(*config);
      kernel.microseconds.push_back(record->microseconds);
    }
    if (kernel.configs.size() >= least_trials) kernels.push_back(std::move(kernel));
  }
  return kernels;
}

Clock Clock::of(std::span<const Kernel> kernels) {
  std::vector<std::vector<double>> cycles(kernels.size());
  std::ranges::transform(kernels, cycles.begin(), cycles_of);
  Clock best;
  double least = std::numeric_limits<double>::infinity();
  for (const double launch : {0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 5.0, 10.0, 20.0, 50.0}) {
    for (double rate = 10; rate < 1e5; rate *= 1.1) {
      double error = 0;
      for (std::size_t i = 0; i < kernels.size(); ++i) error += squared_error(kernels[i], cycles[i], {launch, rate});
      if (error < least) least = error, best = {launch, rate};
    }
  }
  return best;
}

Errors errors_on(std::span<const Kernel> kernels, const Clock& clock) {
  double regret = 0, squares = 0;
  for (const Kernel& kernel : kernels) {
    const std::vector<double> cycles = cycles_of(kernel);
    const double chosen = kernel.microseconds[std::ranges::min_element(cycles) - cycles.begin()];
    regret += std::log(chosen / std::ranges::min(kernel.microseconds));
    squares += squared_error(kernel, cycles, clock);
  }
  const auto count = static_cast<double>(kernels.size());
  return {std::exp(regret / count), std::exp(std::sqrt(squares / count))};
}

std::vector<const Cost*> fit(std::span<const Kernel> kernels, const Clock& clock, Costs& costs,
                             const std::vector<std::string>& kept) {
  return Fitter(kernels, clock, costs).run(kept);
}

}  // namespace weft::refit
