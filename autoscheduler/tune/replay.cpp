#include "autoscheduler/tune/replay.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "autoscheduler/tune/search.h"
#include "runtime/timing.h"

namespace weft::autoscheduler {
namespace {

constexpr std::size_t least_records = 8;
constexpr int random_seeds = 101;

/// The part of a space that was measured.
class RecordedSpace : public Space {
 public:
  RecordedSpace(const Task& task, const Target& target, const Records& records) : whole_(make_space(task, target)) {
    for (const Record& record : records.trials) {
      if (record.key != task.key || record.target != target.name || !record.failure.empty()) continue;
      const std::optional<Config> config = parse_config(*whole_, record.config);
      if (config && whole_->estimate(*config)) times_.emplace(*config, record.microseconds);
    }
  }

  const std::vector<Knob>& knobs() const override { return whole_->knobs(); }
  std::optional<Estimate> estimate(const Config& config) const override {
    return times_.contains(config) ? whole_->estimate(config) : std::nullopt;
  }
  Schedule schedule(const Config& config) const override { return whole_->schedule(config); }

  const std::map<Config, double>& times() const { return times_; }
  std::vector<Config> ranked() const {
    std::vector<Config> configs;
    for (const auto& [config, time] : times_) configs.push_back(config);
    std::ranges::stable_sort(configs, {}, [&](const Config& config) { return estimate(config)->cycles; });
    return configs;
  }

 private:
  std::unique_ptr<Space> whole_;
  std::map<Config, double> times_;
};

Replay replay_random(const Task& task, const RecordedSpace& space, int trials) {
  std::vector<double> times;
  for (const auto& [config, time] : space.times()) times.push_back(time);
  Replay replay{.kernel = task.label,
                .recorded = static_cast<int>(times.size()),
                .best = std::ranges::min(times),
                .first_ranked = space.times().at(space.ranked().front()),
                .random_trials = std::min<int>(trials, times.size() / 2)};
  std::mt19937_64 random;
  std::vector<double> bests(random_seeds);
  for (double& best : bests) {
    std::ranges::shuffle(times, random);
    best = *std::min_element(times.begin(), times.begin() + replay.random_trials);
  }
  replay.random_best = runtime::median(bests);
  return replay;
}

}  // namespace

std::vector<Replay> replay_searches(const std::vector<Task>& tasks, const Target& target, const Records& records,
                                    int trials) {
  std::vector<Replay> replays;
  std::deque<RecordedSpace> spaces;
  std::deque<KernelSearch> searches;
  for (const Task& task : tasks) {
    RecordedSpace space(task, target, records);
    if (space.times().size() < least_records) continue;
    replays.push_back(replay_random(task, space, trials));
    spaces.push_back(std::move(space));
    searches.emplace_back(spaces.back(), spaces.back().ranked(), Search::guided, 0);
  }

  CostModel model;
  std::vector<double> bests(replays.size(), INFINITY);
  for (bool searching = true; std::exchange(searching, false);) {
    for (std::size_t i = 0; i < replays.size(); ++i) {
      if (bests[i] <= replays[i].random_best) continue;
      model.refresh();
      const Config config = searches[i].next(model).value();
      const double time = spaces[i].times().at(config);
      searches[i].observe(config, time);
      model.add(std::to_string(i), *spaces[i].estimate(config), time);
      bests[i] = std::min(bests[i], time);
      ++replays[i].guided_trials;
      searching = true;
    }
  }
  return replays;
}

}  // namespace weft::autoscheduler
