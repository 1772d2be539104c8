#include "autoscheduler/completion.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>
#include <map>
#include <numeric>
#include <utility>

#include "autoscheduler/finishing.h"
#include "autoscheduler/partition/bands.h"
#include "autoscheduler/partition/fusion.h"
#include "autoscheduler/partition/hints.h"
#include "autoscheduler/partition/images.h"
#include "autoscheduler/partition/judge.h"
#include "autoscheduler/partition/launch_price.h"
#include "autoscheduler/partition/stencils.h"
#include "autoscheduler/preparation.h"
#include "autoscheduler/spaces/nearby_lengths.h"
#include "autoscheduler/spaces/proved.h"
#include "autoscheduler/spaces/space.h"
#include "autoscheduler/spaces/stencil_space.h"
#include "dsl/error.h"
#include "schedules/primitives/trace.h"
#include "schedules/rewrites/rewrite.h"

namespace weft::autoscheduler {

using namespace ir;

namespace {

bool is_rewritten(const Task& task) {
  return task.rewrite != nullptr || task.has(Trait::softmax) || is_stencil_chain(task);
}

bool has_stencil_chain(const std::vector<Task>& way) { return std::ranges::any_of(way, is_stencil_chain); }

// The model's errors are of this size, so with no measurement a rewrite must promise to gain more,
constexpr double rewrite_handicap = 1.1;
// and a way that it makes this many times as slow as the best is not measured.
constexpr double hopeless_ratio = 1.8;

class DefaultSchedules {
 public:
  struct Entry {
    Trace trace;
    double cycles = 0;
    bool is_tried = false;  // on the verifier
  };

  explicit DefaultSchedules(const Target& target) : target_(target), launches_(target) {}

  Entry& of(const Task& task) {
    const auto [entry, fresh] = entries_.try_emplace(task.key);
    if (fresh) {
      const std::unique_ptr<Space> space = make_space_for_nearby_lengths(task, target_);
      const Config best = best_configs(*space, 1)[0];
      entry->second = {space->schedule(best).state().trace, space->estimate(best)->cycles};
    }
    return entry->second;
  }

  const Trace& trace_of(const Task& task) {
    Entry& entry = of(task);
    if ((!task.lengths.empty() || !task.hints.empty()) && !std::exchange(entry.is_tried, true))
      entry.trace = proved_trace(task, entry.trace, target_);
    return entry.trace;
  }

  double cycles(const std::vector<Task>& tasks) {
    double total = 0;
    for (const Task& task : tasks) {
      try {
        const double start = task.is_chained ? launches_.link_cycles : launches_.launch_cycles;
        total += (of(task).cycles + start) * (task.rewrite ? rewrite_handicap : 1);
      } catch (const Error& error) {
        if ((!is_rewritten(task) && !task.is_chained) || error.diagnostic().code != "device-limit") throw;
        return std::numeric_limits<double>::infinity();
      }
    }
    return total;
  }

  /// Drops the stages whose hints no schedule of their space can build on, which leaves them to `finish_kernel`.
  void drop_unworkable_hints(std::vector<Choice>& choices) {
    std::erase_if(choices, [&](const Choice& choice) {
      const Task& task = choice.alternatives[0][0];
      try {
        return !task.hints.empty() && !is_accepted(replay(task.pipeline, trace_of(task)), target_);
      } catch (const Error&) {
        return true;
      }
    });
  }

  size_t favourite(const Choice& choice) {
    const auto& all = choice.alternatives;
    if (all.size() == 1) return 0;
    const bool may_spill = target_.is_cpu() && std::ranges::any_of(all, has_stencil_chain);
    const auto cost = [&](const auto& tasks) {
      return cycles(tasks) + (may_spill ? cpu_spill_cycles(tasks, target_) : 0);
    };
    while (true) {
      const auto best = std::ranges::min_element(all, {}, cost);
      if (std::isinf(cycles(*best)) || std::ranges::all_of(*best, [&](const Task& task) { return holds_up(task); }))
        return best - all.begin();
    }
  }

 private:
  // The tiles of a chain of stencils may turn out larger than its model thought, or too hard to prove.
  bool holds_up(const Task& task) {
    Entry& entry = of(task);
    if (!is_stencil_chain(task) || std::exchange(entry.is_tried, true)) return true;
    if (!is_accepted(replay(task.pipeline, entry.trace), target_))
      entry.cycles = std::numeric_limits<double>::infinity();
    return std::isfinite(entry.cycles);
  }

  const Target& target_;
  LaunchCosts launches_;
  std::map<std::string, Entry> entries_;
};

Judge judge_by_records(const std::vector<Choice>& choices, const TunedLookup& lookup, const Target& target) {
  std::vector<std::vector<Timing>> all;
  for (const Choice& choice : choices) {
    std::vector<Timing>& timings = all.emplace_back();
    for (const std::vector<Task>& tasks : choice.alternatives) {
      Timing& timing = timings.emplace_back();
      for (const Task& task : tasks) {
        const std::optional<Tuned> tuned = lookup ? lookup(task.key) : std::nullopt;
        timing.microseconds.push_back(tuned ? tuned->microseconds : std::numeric_limits<double>::infinity());
        timing.chained = task.is_chained;
        timing.has_stencil_chain |= is_stencil_chain(task);
        timing.tried &= tuned.has_value();
        timing.measured &= std::isfinite(timing.microseconds.back());
      }
    }
  }
  return Judge(std::move(all), LaunchCosts(target));
}

// Merged siblings are slices of one stage, and need no kernels of their own.
void apply_rewrites(const std::vector<ScheduledKernel>& kernels, Schedule& schedule) {
  std::vector<const Replacement*> rewrites;
  for (const ScheduledKernel& kernel : kernels) {
    const Replacement* rewrite = kernel.task.rewrite.get();
    if (rewrite != nullptr && std::ranges::count(rewrites, rewrite) == 0)
      apply(*rewrites.emplace_back(rewrite), schedule.state());
  }
  for (const Replacement* rewrite : rewrites) {
    if (rewrite->stages.size() == 1) continue;
    for (const Tensor& slice : rewrite->stages) schedule[slice].compute_inline();
  }
}

// Each rewrite has weights of its own. So where those are large, all bands take the rewrites of the first that is
// offered any.
class SharedRewrites {
 public:
  void lead(const Choice& choice, const std::vector<Task>& way) {
    if (!has_large_weights(choice)) return;
    std::vector<Rewrites>& allowed = allowed_[name_of(choice)];
    Rewrites rewrites = allowed.emplace_back(rewrites_of(way));
    // Small images gain little from such tiles, and the weights as they were take only a quarter as much again.
    if (std::erase_if(rewrites, [](const auto& rewrite) { return rewrite.first == Rewrite::winograd_4x4; }) > 0)
      allowed.push_back(std::move(rewrites));
  }

  /// Drops the other alternatives, and puts the rest in the order in which they were led. False if it is free.
  bool follow(Choice& choice) const {
    const auto found = allowed_.find(name_of(choice));
    if (found == allowed_.end()) return false;
    const std::vector<Rewrites>& allowed = found->second;
    const auto place = [&](const std::vector<Task>& way) { return std::ranges::find(allowed, rewrites_of(way)); };
    const auto is_other = [&](const std::vector<Task>& way) { return place(way) == allowed.end(); };
    if (std::ranges::all_of(choice.alternatives, is_other)) return false;
    std::erase_if(choice.alternatives, is_other);
    std::ranges::stable_sort(choice.alternatives, {}, place);
    return true;
  }

 private:
  using Rewrites = std::vector<std::pair<Rewrite, const TensorNode*>>;

  static Rewrites rewrites_of(const std::vector<Task>& way) {
    Rewrites rewrites;
    for (const Task& task : way) {
      if (task.rewrite) rewrites.emplace_back(task.rewrite->how, task.rewrite->stages[0].node());
    }
    return rewrites;
  }

  static bool has_large_weights(const Choice& choice) {
    for (const std::vector<Task>& way : choice.alternatives) {
      const auto is_large = [](const Task& task) { return task.rewrite && task.shares_packing(task.rewrite->weights); };
      if (std::ranges::any_of(way, is_large)) return true;
    }
    return false;
  }

  static const TensorNode* name_of(const Choice& choice) {
    return choice.alternatives[0].back().originals.back().node();
  }

  std::map<const TensorNode*, std::vector<Rewrites>> allowed_;
};

std::vector<size_t> longest_first(const std::vector<Band>& bands) {
  std::vector<size_t> order(bands.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return -bands[i].size; });
  return order;
}

void keep_promising(Choice& choice, DefaultSchedules& defaults) {
  if (choice.alternatives.size() == 1) return;
  const auto favourite = choice.alternatives.begin() + defaults.favourite(choice);
  std::rotate(choice.alternatives.begin(), favourite, favourite + 1);
  const bool is_chained = choice.alternatives[0][0].is_chained;
  const double limit = hopeless_ratio * defaults.cycles(choice.alternatives[0]);
  // Some way to run the stages as they were written is always measured, in case every rewrite fails.
  bool has_plain_way = false;
  std::vector<std::vector<Task>> promising;
  for (std::vector<Task>& tasks : choice.alternatives) {
    const bool is_plain = std::ranges::none_of(tasks, is_rewritten) && tasks[0].is_chained == is_chained;
    if (defaults.cycles(tasks) <= limit || (is_plain && !has_plain_way)) promising.push_back(std::move(tasks));
    has_plain_way |= is_plain;
  }
  choice.alternatives = std::move(promising);
}

std::vector<ScheduledKernel> complete_band(Band& band, const Target& target, const TunedLookup& lookup,
                                           bool prefers_records, SharedRewrites& shared) {
  Schedule& schedule = band.schedule;
  prepare(schedule, target, band.typical);
  const std::vector<Role> roles = assign_roles(schedule.state(), target);
  std::vector<Choice> choices = find_choices(schedule, target, band.typical, roles);
  DefaultSchedules defaults(target);
  defaults.drop_unworkable_hints(choices);
  std::vector<bool> follows;
  for (Choice& choice : choices) follows.push_back(shared.follow(choice));
  const std::vector<Tensor> order = schedule.state().stages_that_run();
  const auto role = [&](const Tensor& stage) { return roles[schedule.state().number_of(stage)]; };
  const Judge judge = judge_by_records(choices, lookup, target);
  std::vector<ScheduledKernel> kernels;
  for (size_t i = 0; i < choices.size(); ++i) {
    const size_t favourite = defaults.favourite(choices[i]);
    const std::vector<Task>& way =
        choices[i].alternatives[prefers_records ? judge.fastest(i, favourite) : judge.winner(i, favourite)];
    if (!follows[i]) shared.lead(choices[i], way);
    for (const Task& task : way) {
      const std::optional<Tuned> tuned = lookup ? lookup(task.key) : std::nullopt;
      const bool has_trace = tuned && tuned->read_trace;
      kernels.push_back({task, has_trace ? tuned->read_trace() : defaults.trace_of(task), has_trace});
    }
  }
  apply_rewrites(kernels, schedule);
  std::vector<Tensor> fused;
  for (const ScheduledKernel& kernel : kernels) {
    for (const Tensor& stage : kernel.task.all(Trait::softmax)) fused.push_back(original_of(kernel.task, stage));
  }
  for (auto stage = order.rbegin(); stage != order.rend(); ++stage) {
    const bool is_replaced =
        !same(schedule.state()[*stage].definition, (*stage)->body) || std::ranges::count(fused, *stage) > 0;
    if (role(*stage) == Role::in_place && !is_replaced) schedule[*stage].compute_in_place();
  }
  for (const ScheduledKernel& kernel : kernels) apply_kernel(kernel, schedule);
  const auto was_hinted = [&](const Tensor& stage) {
    return std::ranges::any_of(kernels, [&](const auto& kernel) { return kernel.task.originals.back() == stage; });
  };
  // What is left feeds, or is, a stage that the user scheduled.
  for (const Tensor& tensor : order) {
    const StageState& stage = schedule.state()[tensor];
    const bool is_users = role(tensor) == Role::given && !was_hinted(tensor);
    if (stage.placement != Placement::root || stage.is_folded() || (stage.is_bound() && !is_users)) continue;
    if (role(tensor) == Role::inlined) {
      schedule[tensor].compute_inline();
    } else {
      finish_kernel(schedule, tensor, target);
    }
  }
  store_in_images(schedule, kernels, target);
  return kernels;
}

}  // namespace

std::vector<Choice> find_promising_choices(const Schedule& schedule, const Target& target) {
  std::vector<Choice> all;
  DefaultSchedules defaults(target);
  SharedRewrites shared;
  std::vector<Band> bands = find_bands(schedule, target);
  for (const size_t i : longest_first(bands)) {
    Band& band = bands[i];
    prepare(band.schedule, target, band.typical);
    std::vector<Choice> choices = find_choices(band.schedule, target, band.typical);
    defaults.drop_unworkable_hints(choices);
    for (const Choice& choice : choices) {
      all.push_back(choice);
      Choice& promising = all.back();
      promising.importance *= std::sqrt(bands[0].size / band.size);
      if (shared.follow(promising)) continue;
      keep_promising(promising, defaults);
      for (const std::vector<Task>& way : promising.alternatives) shared.lead(choice, way);
    }
  }
  return all;
}

std::vector<ScheduledKernel> complete_schedule(Schedule& schedule, const Target& target, const TunedLookup& lookup,
                                               bool prefers_records) {
  std::vector<Band> bands = find_bands(schedule, target);
  SharedRewrites shared;
  std::vector<std::vector<ScheduledKernel>> of_band(bands.size());
  for (const size_t i : longest_first(bands))
    of_band[i] = complete_band(bands[i], target, lookup, prefers_records, shared);
  const bool are_users = !schedule.state().bands.empty();
  const auto steps = [&](size_t i) { return trace_to_json(bands[i % bands.size()].schedule.state().trace); };
  std::deque<BandSchedule> kept;
  std::vector<ScheduledKernel> kernels = std::move(of_band[0]);
  for (size_t i = 1; i < bands.size(); ++i) {
    // Its calls then fall to the next longer band.
    if (!are_users && steps(i) == steps(i + 1)) continue;
    kept.push_back({bands[i].lengths, bands[i].limit, std::move(bands[i].schedule)});
    std::ranges::move(of_band[i], std::back_inserter(kernels));
  }
  schedule = std::move(bands[0].schedule);
  schedule.state().bands = std::move(kept);
  return kernels;
}

}  // namespace weft::autoscheduler
