#include "autoscheduler/spaces/ranking.h"

#include <algorithm>
#include <limits>
#include <map>
#include <random>

#include "dsl/error.h"

namespace weft::autoscheduler {
namespace {

// A space can hold a million configs, so it is searched: by descent from the best of some random ones.
class Ranking {
 public:
  explicit Ranking(const Space& space) : space_(space) {}

  void sample(int count) {
    std::mt19937 random(1);  // its output, unlike that of the distributions, is the same everywhere
    Config config;
    for (const Knob& knob : space_.knobs()) config.push_back(knob.values[0]);
    cost(config);
    for (int attempt = 0; attempt < 20 * count && std::ssize(costs_) < count; ++attempt) {
      for (size_t k = 0; k < config.size(); ++k)
        config[k] = space_.knobs()[k].values[random() % space_.knobs()[k].values.size()];
      cost(config);
    }
  }

  // Moves one knob freely, or two by a step each, since tile sizes trade off against each other.
  void descend(Config config) {
    const std::vector<Knob>& knobs = space_.knobs();
    for (bool improved = true; improved;) {
      const Config start = config;
      double best = cost(config);
      const auto consider = [&](const Config& other) {
        if (const double cycles = cost(other); cycles < best) best = cycles, config = other;
      };
      for (size_t i = 0; i < knobs.size(); ++i) {
        Config other = start;
        for (const int value : knobs[i].values) {
          other[i] = value;
          consider(other);
          if (value != 2 * start[i] && 2 * value != start[i]) continue;
          for (size_t j = i + 1; j < knobs.size(); ++j) {
            for (const int second : knobs[j].values) {
              other[j] = second;
              if (second == 2 * start[j] || 2 * second == start[j]) consider(other);
            }
            other[j] = start[j];
          }
        }
      }
      improved = config != start;
    }
  }

  std::vector<Config> best(size_t count) const {
    std::vector<std::pair<double, const Config*>> ranked;
    for (const auto& [config, cycles] : costs_) ranked.emplace_back(cycles, &config);
    std::stable_sort(ranked.begin(), ranked.end(), [](const auto& a, const auto& b) { return a.first < b.first; });
    std::vector<Config> configs;
    for (size_t i = 0; i < std::min(count, ranked.size()); ++i) configs.push_back(*ranked[i].second);
    return configs;
  }

 private:
  double cost(const Config& config) {
    const std::optional<Estimate> estimate = space_.estimate(config);
    if (!estimate) return std::numeric_limits<double>::infinity();
    return costs_[config] = estimate->cycles;
  }

  const Space& space_;
  std::map<Config, double> costs_;
};

}  // namespace

std::optional<Config> some_config(const Space& space) {
  Ranking probe(space);
  probe.sample(20);
  const std::vector<Config> configs = probe.best(1);
  return configs.empty() ? std::nullopt : std::optional(configs[0]);
}

std::vector<Config> best_configs(const Space& space, int count) {
  Ranking ranking(space);
  ranking.sample(600);
  for (const Config& start : ranking.best(16)) ranking.descend(start);
  std::vector<Config> configs = ranking.best(std::max(count, 1));
  if (configs.empty()) fail("device-limit", {}, "no schedule of a kernel fits the target's limits");
  return configs;
}

}  // namespace weft::autoscheduler
