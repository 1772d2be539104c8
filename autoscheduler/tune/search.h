#pragma once

// Picks the next candidate for one kernel. There are no rounds: each pick uses whatever has been measured by then.

#include <cstdint>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <vector>

#include "autoscheduler/spaces/space.h"
#include "autoscheduler/tune/cost_model.h"
#include "autoscheduler/tune/records.h"
#include "weft/autoschedule.h"

namespace weft::autoscheduler {

NamedConfig name_config(const Space& space, const Config& config);
/// Nothing if the knobs or their values are not those of `space`.
std::optional<Config> parse_config(const Space& space, const NamedConfig& named);

class KernelSearch {
 public:
  /// `ranked` is the analytic model's choice, best first.
  KernelSearch(const Space& space, std::vector<Config> ranked, Search method, std::uint64_t seed);

  const Config& default_config() const { return ranked_.front(); }

  /// A config that has an estimate and was neither claimed nor picked before; nothing if none can be found. `hints` are
  /// the winners of other kernels.
  std::optional<Config> next(const CostModel& model, const std::vector<NamedConfig>& hints = {});
  /// Keeps `config` from being picked. Returns false if it was taken already.
  bool claim(const Config& config) { return taken_.insert(config).second; }
  /// A trial that passed.
  void observe(const Config& config, double microseconds) { measured_.emplace(microseconds, config); }

 private:
  /// Candidates that may be picked.
  using Pool = std::map<Config, Estimate>;

  std::optional<Config> next_guided(const CostModel& model, const std::vector<NamedConfig>& hints);
  std::optional<Config> next_random();
  std::optional<Config> next_in_grid();

  void offer(Pool& pool, const Config& config) const;
  void offer_random(Pool& pool, std::size_t count, int attempts);
  void offer_neighbours(Pool& pool, const Config& config) const;
  void offer_offspring(Pool& pool, const std::vector<Config>& parents);
  std::vector<Config> winners() const;
  Config mutate(Config config);
  bool is_novel(const Config& config) const;
  std::size_t below(std::size_t limit) { return random_() % limit; }

  const Space& space_;
  std::vector<Config> ranked_;
  Search method_;
  std::mt19937_64 random_;
  std::set<Config> taken_;
  std::multimap<double, Config> measured_;
  std::vector<std::size_t> grid_position_;
  bool grid_ended_ = false;
};

}  // namespace weft::autoscheduler
