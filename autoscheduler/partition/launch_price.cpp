#include "autoscheduler/partition/launch_price.h"

#include <algorithm>
#include <numeric>

#include "autoscheduler/costs.h"

namespace weft::autoscheduler {
namespace {

// What a launch takes the host: in microseconds beside measured times, and in the model's cycles beside estimates.
const Cost interval_microseconds{"launch.interval_microseconds", 7};
const Cost interval_cycles{"launch.cycles", 7500};

// The first stands unless another does better. Each is above 0, so that fewer launches win a near tie.
constexpr double prices[] = {2, 0.5, 1, 3, 5, 8, 12};

double run_microseconds(const std::vector<ChoiceTimes>& choices, double price, double interval) {
  const auto cost = [&](const std::vector<double>& kernels) {
    return std::accumulate(kernels.begin(), kernels.end(), price * static_cast<double>(kernels.size()));
  };
  double queued = 0, finished = 0;
  for (const ChoiceTimes& choice : choices) {
    for (const double microseconds : *std::ranges::min_element(choice, {}, cost))
      finished = std::max(finished, queued += interval) + microseconds;
  }
  return finished;
}

}  // namespace

double launch_interval(const Target& target) { return Costs(target)[interval_microseconds]; }
double launch_cycles(const Target& target) { return Costs(target)[interval_cycles]; }

double launch_price(const std::vector<ChoiceTimes>& choices, double interval) {
  if (std::ranges::any_of(choices, &ChoiceTimes::empty)) return prices[0];
  return std::ranges::min(prices, {}, [&](double price) { return run_microseconds(choices, price, interval); });
}

}  // namespace weft::autoscheduler
