#include "autoscheduler/budget.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace weft::autoscheduler {
namespace {

double time_of(const Workload::Alternative& alternative, const std::vector<Standing>& standings) {
  double sum = 0;
  for (const int kernel : alternative) sum += standings[kernel].microseconds + launch_microseconds;
  return sum;
}

const Workload::Alternative& fastest(const std::vector<Workload::Alternative>& choice,
                                     const std::vector<Standing>& standings) {
  return *std::ranges::min_element(choice, {}, [&](const auto& kernels) { return time_of(kernels, standings); });
}

/// The chance that a kernel's alternative, now `ratio` times as slow as the leader, ends up in use. Tuning often gains
/// a third at first, and less and less as it goes on.
double chance_to_win(double ratio, int trials) { return std::exp(-std::log(ratio) * std::sqrt(4.0 + trials)); }

}  // namespace

Workload find_workload(const std::vector<Schedule>& schedules, const Target& target) {
  Workload workload;
  std::map<std::string, int> index_of_key;
  for (const Schedule& schedule : schedules) {
    for (Choice& choice : find_choices(schedule, target)) {
      auto& alternatives = workload.choices.emplace_back();
      for (std::vector<Task>& tasks : choice.alternatives) {
        Workload::Alternative& kernels = alternatives.emplace_back();
        for (Task& task : tasks) {
          const auto [entry, is_new] = index_of_key.emplace(task.key, workload.tasks.size());
          if (is_new) workload.tasks.push_back(std::move(task));
          kernels.push_back(entry->second);
        }
      }
    }
  }
  return workload;
}

std::vector<int> count_launches(const Workload& workload, const std::vector<Standing>& standings) {
  std::vector<int> launches(standings.size());
  for (const auto& choice : workload.choices) {
    for (const int kernel : fastest(choice, standings)) ++launches[kernel];
  }
  return launches;
}

std::vector<double> expected_gains(const Workload& workload, const std::vector<Standing>& standings) {
  std::vector<double> gains(standings.size());
  for (const auto& choice : workload.choices) {
    const double lead = time_of(fastest(choice, standings), standings);
    for (const Workload::Alternative& kernels : choice) {
      const double ratio = time_of(kernels, standings) / lead;
      for (const int kernel : kernels) gains[kernel] += chance_to_win(ratio, standings[kernel].trials);
    }
  }
  // The fastest kernel of a network is mostly the device's own overhead, which no schedule saves.
  double overhead = INFINITY;
  for (const Standing& standing : standings) {
    if (standing.microseconds > 0) overhead = std::min(overhead, 0.8 * standing.microseconds);
  }
  for (std::size_t i = 0; i < gains.size(); ++i) {
    const Standing& standing = standings[i];
    gains[i] *= std::max(standing.microseconds - overhead, 0.0) / (4 + standing.trials + standing.stale_trials);
  }
  return gains;
}

}  // namespace weft::autoscheduler
