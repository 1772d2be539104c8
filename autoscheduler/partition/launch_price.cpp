#include "autoscheduler/partition/launch_price.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "autoscheduler/costs.h"

namespace weft::autoscheduler {
namespace {

const Cost interval{"launch.interval_microseconds", 7};
const Cost chain_saving{"launch.chain_saving_microseconds", 1.5};
const Cost launch{"launch.cycles", 7500};
const Cost chain_link{"launch.link_cycles", 1800};

// The first stands unless another does better. Each is above 0, so that fewer launches win a near tie.
constexpr double prices[] = {2, 0.5, 1, 3, 5, 8, 12};

double run_microseconds(const std::vector<std::vector<Timing>>& choices, double price, const LaunchCosts& costs) {
  double queued = 0, finished = 0;
  bool in_chain = false;
  for (const std::vector<Timing>& choice : choices) {
    const Timing& taken =
        *std::ranges::min_element(choice, {}, [&](const Timing& way) { return costs.microseconds(way, price); });
    for (const double microseconds : taken.microseconds) {
      const bool is_link = std::exchange(in_chain, taken.chained) && taken.chained;
      finished = is_link ? finished - costs.chain_saving_microseconds
                         : std::max(finished, queued += costs.interval_microseconds);
      finished += microseconds;
    }
  }
  return finished;
}

}  // namespace

LaunchCosts::LaunchCosts(const Target& target) {
  const Costs costs(target);
  interval_microseconds = costs[interval];
  chain_saving_microseconds = costs[chain_saving];
  launch_cycles = costs[launch];
  link_cycles = costs[chain_link];
}

double LaunchCosts::microseconds(const Timing& timing, double price) const {
  const auto add = [&](double total, double own) {
    return total + (timing.chained ? std::max(own - chain_saving_microseconds, own / 4) : own + price);
  };
  return std::accumulate(timing.microseconds.begin(), timing.microseconds.end(), 0.0, add);
}

double launch_price(std::vector<std::vector<Timing>> choices, const LaunchCosts& costs) {
  for (std::vector<Timing>& choice : choices) {
    std::erase_if(choice, [](const Timing& timing) { return !timing.measured; });
    if (choice.empty()) return prices[0];
  }
  return std::ranges::min(prices, {}, [&](double price) { return run_microseconds(choices, price, costs); });
}

}  // namespace weft::autoscheduler
