#include "autoscheduler/partition/launch_price.h"

#include <algorithm>
#include <numeric>

namespace weft::autoscheduler {
namespace {

// Between launches, on the host of an H100.
constexpr double launch_interval = 7;
// The first stands unless another does better. Each is above 0, so that fewer launches win a near tie.
constexpr double prices[] = {2, 0.5, 1, 3, 5, 8, 12};

double run_microseconds(const std::vector<ChoiceTimes>& choices, double price) {
  const auto cost = [&](const std::vector<double>& kernels) {
    return std::accumulate(kernels.begin(), kernels.end(), price * static_cast<double>(kernels.size()));
  };
  double queued = 0, finished = 0;
  for (const ChoiceTimes& choice : choices) {
    for (const double microseconds : *std::ranges::min_element(choice, {}, cost))
      finished = std::max(finished, queued += launch_interval) + microseconds;
  }
  return finished;
}

}  // namespace

double launch_price(const std::vector<ChoiceTimes>& choices) {
  if (std::ranges::any_of(choices, &ChoiceTimes::empty)) return prices[0];
  return std::ranges::min(prices, {}, [&](double price) { return run_microseconds(choices, price); });
}

}  // namespace weft::autoscheduler
