#include "autoscheduler/spaces/space.h"

#include <algorithm>
#include <map>
#include <random>

#include "autoscheduler/partition/structure.h"
#include "autoscheduler/spaces/cost.h"
#include "autoscheduler/spaces/cpu/spaces.h"
#include "autoscheduler/spaces/gpu/image_space.h"
#include "dsl/error.h"
#include "schedules/lower/lower.h"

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

// An operand may be too costly for any tile, or be read in a way that no cache or instruction allows.
bool is_usable(const Space& space, const Target& target) {
  Ranking probe(space);
  probe.sample(20);
  const std::vector<Config> configs = probe.best(1);
  try {
    if (configs.empty()) return false;
    const Schedule schedule = space.schedule(configs[0]);
    ir::lower(schedule, schedule.pipeline().outputs()[0], target);
  } catch (const Error&) {
    return false;
  }
  return true;
}

std::unique_ptr<Space> make_cpu_space(const Task& task, const Target& target, Structure structure) {
  if (task.has(Trait::held)) return make_cpu_tile_space(task, target, structure);
  if (task.has(Trait::row_total)) return make_cpu_row_space(task, target, std::move(structure));
  if (structure.contraction) {
    std::unique_ptr<Space> space = make_cpu_contraction_space(task, target, structure);
    if (is_usable(*space, target)) return space;
  }
  return make_cpu_direct_space(task, target, std::move(structure));
}

std::unique_ptr<Space> space_by_structure(const Task& task, const Target& target) {
  Structure structure(task);
  if (target.is_cpu()) return make_cpu_space(task, target, std::move(structure));
  if (task.has(Trait::held)) return make_tile_space(task, target, structure);
  if (task.has(Trait::row_total)) return make_row_space(task, target, std::move(structure));
  if (structure.contraction) {
    for (const auto make : {make_intrinsic_space, make_contraction_space}) {
      std::unique_ptr<Space> space = make(task, target, structure);
      if (space && is_usable(*space, target)) return space;
    }
  }
  return make_direct_space(task, target, std::move(structure));
}

}  // namespace

std::vector<int> up_to(std::vector<int> values, int64_t limit) {
  const auto reaches = std::find_if(values.begin(), values.end(), [&](int value) { return value >= limit; });
  if (reaches != values.end()) values.erase(reaches + 1, values.end());
  return values;
}

std::unique_ptr<Space> make_space(const Task& task, const Target& target) {
  return with_images(space_by_structure(task, target), task, target);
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
