#include "autoscheduler/tune/budget.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "autoscheduler/completion.h"
#include "autoscheduler/partition/judge.h"

namespace weft::autoscheduler {
namespace {

constexpr int least_trials = 3;      // that each kernel gets before any gets more,
constexpr double fair_chance = 0.3;  // or one, if it is less likely than this to be used
constexpr double no_chance = 0.01;   // at which a guided search drops a kernel

/// Compares alternatives as a build would with these times for its records.
Judge judge_by(const Workload& workload, const std::vector<Standing>& standings) {
  std::vector<std::vector<Timing>> all;
  for (const auto& choice : workload.choices) {
    std::vector<Timing>& timings = all.emplace_back();
    for (const Workload::Alternative& kernels : choice) {
      Timing& timing = timings.emplace_back();
      for (const int kernel : kernels) {
        timing.microseconds.push_back(standings[kernel].microseconds);
        timing.chained = standings[kernel].chained;
        timing.has_stencil_chain |= standings[kernel].is_stencil_chain;
        timing.tried &= standings[kernel].trials > 0;
        timing.measured &= standings[kernel].measured;
      }
    }
  }
  return Judge(std::move(all), workload.launch_costs);
}

/// The chance that a kernel's alternative, now `ratio` times as slow as the leader, ends up in use. Tuning often gains
/// a third at first, and less and less as it goes on.
double chance_to_win(double ratio, int trials) { return std::exp(-1.5 * std::pow(std::log(ratio), 2) * (4 + trials)); }

/// Calls `visit` with each kernel of each choice, and the best chance of an alternative that holds it.
void for_each_use(const Workload& workload, const std::vector<Standing>& standings,
                  const std::function<void(int, double)>& visit) {
  const Judge judge = judge_by(workload, standings);
  for (std::size_t choice = 0; choice < workload.choices.size(); ++choice) {
    const double lead = judge.microseconds(choice, judge.winner(choice, 0));
    std::map<int, double> chances;
    for (std::size_t i = 0; i < workload.choices[choice].size(); ++i) {
      const double ratio = std::max(judge.microseconds(choice, i) / lead, 1.0);
      for (const int kernel : workload.choices[choice][i])
        chances[kernel] = std::max(chances[kernel], chance_to_win(ratio, standings[kernel].trials));
    }
    for (const auto& [kernel, chance] : chances) visit(kernel, chance);
  }
}

}  // namespace

Workload find_workload(const std::vector<Schedule>& schedules, const Target& target) {
  Workload workload{.launch_costs = LaunchCosts(target)};
  std::map<std::string, int> index_of_key;
  for (const Schedule& schedule : schedules) {
    if (!workload.choices.empty()) workload.pipeline_starts.push_back(workload.choices.size());
    for (Choice& choice : find_promising_choices(schedule, target)) {
      auto& alternatives = workload.choices.emplace_back();
      for (std::vector<Task>& tasks : choice.alternatives) {
        Workload::Alternative& kernels = alternatives.emplace_back();
        for (Task& task : tasks) {
          const auto [entry, is_new] = index_of_key.emplace(task.key, workload.tasks.size());
          if (is_new && choice.importance != 1) workload.importance[entry->second] = choice.importance;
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
  const Judge judge = judge_by(workload, standings);
  for (std::size_t choice = 0; choice < workload.choices.size(); ++choice) {
    for (const int kernel : workload.choices[choice][judge.winner(choice, 0)]) ++launches[kernel];
  }
  return launches;
}

std::vector<double> chances_of_use(const Workload& workload, const std::vector<Standing>& standings) {
  std::vector<double> chances(standings.size());
  for_each_use(workload, standings,
               [&](int kernel, double chance) { chances[kernel] = std::max(chances[kernel], chance); });
  return chances;
}

std::vector<double> expected_gains(const Workload& workload, const std::vector<Standing>& standings) {
  std::vector<double> gains(standings.size());
  for_each_use(workload, standings, [&](int kernel, double chance) { gains[kernel] += chance; });
  // The fastest kernel of a network is mostly the device's own overhead, which no schedule saves.
  double overhead = INFINITY;
  for (const Standing& standing : standings) {
    if (standing.microseconds > 0) overhead = std::min(overhead, 0.8 * standing.microseconds);
  }
  for (std::size_t i = 0; i < gains.size(); ++i) {
    const Standing& standing = standings[i];
    gains[i] *= std::max(standing.microseconds - overhead, 0.0) / (4 + standing.trials + standing.stale_trials);
  }
  for (const auto& [kernel, importance] : workload.importance) gains[kernel] *= importance;
  return gains;
}

std::vector<bool> find_negligible(const Workload& workload, const std::vector<Standing>& standings) {
  const Judge judge = judge_by(workload, standings);
  const auto weight = [&](int kernel) {
    const auto importance = workload.importance.find(kernel);
    return standings[kernel].microseconds * (importance == workload.importance.end() ? 1 : importance->second);
  };
  std::vector<bool> negligible(standings.size());
  for (std::size_t i = 0; i < standings.size(); ++i) negligible[i] = standings[i].measured;
  std::vector<std::size_t> ends = workload.pipeline_starts;
  ends.push_back(workload.choices.size());
  std::size_t choice = 0;
  for (const std::size_t end : ends) {
    double total = 0;
    std::map<int, double> weights;  // of all its uses, in any alternative
    for (; choice < end; ++choice) {
      std::set<int> kernels;
      for (const Workload::Alternative& way : workload.choices[choice]) kernels.insert(way.begin(), way.end());
      for (const int kernel : kernels) weights[kernel] += weight(kernel);
      for (const int kernel : workload.choices[choice][judge.winner(choice, 0)]) total += weight(kernel);
    }
    std::vector<std::pair<int, double>> lightest_first(weights.begin(), weights.end());
    std::ranges::stable_sort(lightest_first, {}, &std::pair<int, double>::second);
    double so_far = 0;
    for (const auto& [kernel, own] : lightest_first) {
      so_far += own;
      if (so_far >= negligible_share * total) negligible[kernel] = false;
    }
  }
  return negligible;
}

bool is_open(const Standing& standing, const TuneOptions& options) {
  if (standing.exhausted) return false;
  if (options.trials > 0) return standing.trials < options.trials;
  return options.search != Search::guided || standing.stale_trials < patience;
}

std::optional<std::size_t> next_kernel(const Workload& workload, const std::vector<Standing>& standings,
                                       const TuneOptions& options, std::optional<std::size_t> last) {
  const std::vector<double> gains = expected_gains(workload, standings);
  const std::vector<double> chances = chances_of_use(workload, standings);
  const std::vector<int> launches = count_launches(workload, standings);
  const bool drops = options.trials == 0 && options.search == Search::guided;
  const std::vector<bool> negligible = find_negligible(workload, standings);
  std::optional<std::size_t> choice;
  std::tuple<bool, int, double, std::int64_t> highest;
  for (std::size_t i = 0; i < standings.size(); ++i) {
    const Standing& standing = standings[i];
    if (!is_open(standing, options) || (drops && standing.measured && (negligible[i] || chances[i] < no_chance)))
      continue;
    const int owed = (chances[i] < fair_chance ? 1 : least_trials) - standing.trials;
    const std::tuple claim{launches[i] > 0 && standing.trials == 0, std::max(owed, 0), gains[i] * (last == i ? 1.2 : 1),
                           workload.tasks[i].flops};
    if (choice && claim <= highest) continue;
    choice = i;
    highest = claim;
  }
  return choice;
}

}  // namespace weft::autoscheduler
