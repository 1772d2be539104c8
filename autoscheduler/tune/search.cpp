#include "autoscheduler/tune/search.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace weft::autoscheduler {
namespace {

constexpr std::size_t parent_count = 8;
constexpr std::size_t generation_size = 300;
constexpr int novel_distance = 3;  // in knobs that differ

/// The guided search takes these in turn.
enum class Move : std::uint8_t {
  evolve,   // the best that the model can find anywhere
  refine,   // the best that is one knob away from the winner so far
  explore,  // the best that is unlike all that was tried
  sample,   // the best of a few at random, which shows the model what it has not thought of
};
constexpr Move moves[] = {Move::sample, Move::evolve, Move::explore, Move::evolve,  Move::refine, Move::explore,
                          Move::evolve, Move::refine, Move::evolve,  Move::explore, Move::refine, Move::evolve};

/// The config of `space` that is closest to `hint`, if they have the same knobs.
std::optional<Config> adapt(const Space& space, const NamedConfig& hint) {
  const std::vector<Knob>& knobs = space.knobs();
  if (hint.size() != knobs.size()) return std::nullopt;
  Config config;
  for (const Knob& knob : knobs) {
    const auto given = std::ranges::find(hint, knob.name, &NamedConfig::value_type::first);
    if (given == hint.end()) return std::nullopt;
    config.push_back(std::ranges::min(knob.values, {}, [&](int value) { return std::abs(value - given->second); }));
  }
  return config;
}

std::vector<Config> best_of(const std::map<Config, Estimate>& pool, const CostModel& model, std::size_t count) {
  std::vector<const Config*> configs;
  std::vector<const Estimate*> estimates;
  for (const auto& [config, estimate] : pool) {
    configs.push_back(&config);
    estimates.push_back(&estimate);
  }
  const std::vector<float> scores = model.scores(estimates);
  std::vector<std::size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](std::size_t i) { return scores[i]; });
  std::vector<Config> best(std::min(count, order.size()));
  for (std::size_t i = 0; i < best.size(); ++i) best[i] = *configs[order[i]];
  return best;
}

}  // namespace

NamedConfig name_config(const Space& space, const Config& config) {
  NamedConfig named(config.size());
  for (std::size_t i = 0; i < config.size(); ++i) named[i] = {space.knobs()[i].name, config[i]};
  return named;
}

std::optional<Config> parse_config(const Space& space, const NamedConfig& named) {
  const std::optional<Config> config = adapt(space, named);
  return config && std::ranges::is_permutation(name_config(space, *config), named) ? config : std::nullopt;
}

KernelSearch::KernelSearch(const Space& space, std::vector<Config> ranked, Search method, std::uint64_t seed)
    : space_(space), ranked_(std::move(ranked)), method_(method), random_(seed), grid_position_(space.knobs().size()) {}

std::optional<Config> KernelSearch::next(const CostModel& model, const std::vector<NamedConfig>& hints) {
  std::optional<Config> config = method_ == Search::guided   ? next_guided(model, hints)
                                 : method_ == Search::random ? next_random()
                                                             : next_in_grid();
  if (config) claim(*config);
  return config;
}

std::optional<Config> KernelSearch::next_guided(const CostModel& model, const std::vector<NamedConfig>& hints) {
  if (!taken_.contains(default_config())) return default_config();
  const Move move = moves[taken_.size() % std::size(moves)];
  Pool pool;
  if (move == Move::refine && !measured_.empty()) offer_neighbours(pool, measured_.begin()->second);
  if (move == Move::sample) offer_random(pool, 200, 10000);
  if (!pool.empty()) return best_of(pool, model, 1).front();

  for (const Config& config : ranked_) offer(pool, config);
  for (const NamedConfig& hint : hints) {
    if (const auto config = adapt(space_, hint)) offer(pool, *config);
  }
  offer_offspring(pool, winners());
  offer_offspring(pool, best_of(pool, model, 2 * parent_count));
  const std::vector<Config> order = best_of(pool, model, pool.size());
  if (order.empty()) return next_random();
  if (move == Move::explore) {
    const auto novel = std::ranges::find_if(order, [&](const Config& config) { return is_novel(config); });
    if (novel != order.end()) return *novel;
  }
  return order.front();
}

std::optional<Config> KernelSearch::next_random() {
  Pool pool;
  offer_random(pool, 1, 200000);
  if (!pool.empty()) return pool.begin()->first;
  // So few of the points are valid and new that sampling misses them.
  for (const Config& config : ranked_) offer(pool, config);
  if (pool.empty()) return std::nullopt;
  return std::next(pool.begin(), static_cast<std::ptrdiff_t>(below(pool.size())))->first;
}

std::optional<Config> KernelSearch::next_in_grid() {
  const std::vector<Knob>& knobs = space_.knobs();
  Config config(knobs.size());
  while (!grid_ended_) {
    for (std::size_t i = 0; i < knobs.size(); ++i) config[i] = knobs[i].values[grid_position_[i]];
    std::size_t digit = knobs.size();
    while (digit > 0 && ++grid_position_[digit - 1] == knobs[digit - 1].values.size()) grid_position_[--digit] = 0;
    grid_ended_ = digit == 0;
    if (space_.estimate(config) && !taken_.contains(config)) return config;
  }
  return std::nullopt;
}

void KernelSearch::offer(Pool& pool, const Config& config) const {
  if (taken_.contains(config) || pool.contains(config)) return;
  if (std::optional<Estimate> estimate = space_.estimate(config)) pool.emplace(config, std::move(*estimate));
}

void KernelSearch::offer_random(Pool& pool, std::size_t count, int attempts) {
  const std::vector<Knob>& knobs = space_.knobs();
  Config config(knobs.size());
  for (; attempts > 0 && pool.size() < count; --attempts) {
    for (std::size_t i = 0; i < knobs.size(); ++i) config[i] = knobs[i].values[below(knobs[i].values.size())];
    offer(pool, config);
  }
}

void KernelSearch::offer_neighbours(Pool& pool, const Config& config) const {
  for (std::size_t i = 0; i < config.size(); ++i) {
    Config neighbour = config;
    for (const int value : space_.knobs()[i].values) {
      neighbour[i] = value;
      offer(pool, neighbour);
    }
  }
}

void KernelSearch::offer_offspring(Pool& pool, const std::vector<Config>& parents) {
  if (parents.empty() || space_.knobs().empty()) return;
  const std::size_t goal = pool.size() + generation_size;
  for (std::size_t attempt = 0; attempt < 8 * generation_size && pool.size() < goal; ++attempt) {
    Config child = parents[std::min(below(parents.size()), below(parents.size()))];
    if (below(4) == 0) {
      const Config& mate = parents[below(parents.size())];
      for (std::size_t i = 0; i < child.size(); ++i) child[i] = below(2) ? mate[i] : child[i];
    }
    offer(pool, mutate(std::move(child)));
  }
}

std::vector<Config> KernelSearch::winners() const {
  std::vector<Config> configs;
  for (auto it = measured_.begin(); it != measured_.end() && configs.size() < parent_count; ++it) {
    configs.push_back(it->second);
  }
  return configs;
}

/// Limits tie knobs together, so a good step often changes several.
Config KernelSearch::mutate(Config config) {
  for (std::size_t changes = 1 + below(4); changes > 0; --changes) {
    const std::size_t knob = below(config.size());
    const std::vector<int>& values = space_.knobs()[knob].values;
    const std::ptrdiff_t position = std::ranges::find(values, config[knob]) - values.begin();
    const auto step = static_cast<std::ptrdiff_t>(1 + below(2)) * (below(2) ? 1 : -1);
    const std::ptrdiff_t near = std::clamp<std::ptrdiff_t>(position + step, 0, std::ssize(values) - 1);
    config[knob] = values[below(4) == 0 ? below(values.size()) : near];
  }
  return config;
}

bool KernelSearch::is_novel(const Config& config) const {
  return std::ranges::all_of(taken_, [&](const Config& other) {
    return std::inner_product(config.begin(), config.end(), other.begin(), 0, std::plus{}, std::not_equal_to{}) >=
           novel_distance;
  });
}

}  // namespace weft::autoscheduler
