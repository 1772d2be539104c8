#include "autoscheduler/task.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>

#include "autoscheduler/alternatives.h"
#include "autoscheduler/fusion.h"
#include "autoscheduler/images.h"
#include "autoscheduler/launch_price.h"
#include "autoscheduler/space.h"
#include "autoscheduler/structure.h"
#include "dsl/error.h"
#include "dsl/evaluate.h"
#include "dsl/print.h"
#include "schedules/trace.h"

namespace weft::autoscheduler {

using namespace ir;

namespace {

// What a launch costs the host, in the model's unit.
constexpr double launch_cycles = 7500;
// A producer with more terms than this is too costly to compute again in each group that reads it.
constexpr int64_t max_fused_terms = 64;
// The model's errors are of this size, so with no measurement a rewrite must promise to gain more,
constexpr double rewrite_handicap = 1.1;
// and one that it makes this many times as slow as the best is not measured.
constexpr double hopeless_ratio = 1.8;

template <typename T>
bool has(const std::vector<T>& items, const T& item) {
  return std::find(items.begin(), items.end(), item) != items.end();
}

// 128 bits of FNV-1a, which unlike std::hash is the same everywhere.
std::string digest(const std::string& text) {
  __extension__ using Wide = unsigned __int128;
  Wide hash = Wide{0x6c62272e07bb0142} << 64 | 0x62b821756295c58d;
  for (const char c : text) hash = (hash ^ static_cast<uint8_t>(c)) * (Wide{1} << 88 | 0x13b);
  return fmt::format("{:016x}{:016x}", static_cast<uint64_t>(hash >> 64), static_cast<uint64_t>(hash));
}

std::string key_of(const Task& task) {
  Fingerprint print(false);
  for (const Tensor& stage : task.pipeline.stages()) {
    print.add(stage);
    print.add(stage->axes);
    print.add(stage->body);
    print.add(has(task.row_totals, stage) + 2 * has(task.shared, stage) + 4 * has(task.held, stage));
  }
  for (const Tensor& tensor : tensors_of(task.pipeline))
    print.add(static_cast<int64_t>(tensor->kind) + 8 * has(task.images, tensor));
  return digest(print.text());
}

class Cutter {
 public:
  Cutter(const ScheduleState& schedule, const Target& target)
      : schedule_(schedule), target_(target), roles_(assign_roles(schedule, target)) {
    order_ = stages_in_order(schedule.pipeline.outputs(),
                             [&](const Tensor& stage) { return tensors_read(schedule[stage].body); });
  }

  Role role(const Tensor& tensor) const { return roles_[schedule_.number_of(tensor)]; }
  const std::vector<Tensor>& order() const { return order_; }

  std::vector<Choice> choices() {
    std::vector<Choice> choices;
    std::unordered_map<const TensorNode*, size_t> alone;
    for (const Tensor& root : order_) {
      if (role(root) != Role::root) continue;
      Choice choice{{{make_task(root, {})}}};
      if (const Tensor producer = fusable_producer(choice.alternatives[0][0]); alone.contains(producer.node())) {
        Choice& earlier = choices[alone.at(producer.node())];
        Task fused = make_task(root, producer);
        if (is_small_stencil(earlier.alternatives[0][0]) && Structure(fused).contraction) {
          choice.alternatives[0].insert(choice.alternatives[0].begin(), std::move(earlier.alternatives[0][0]));
          choice.alternatives.push_back({std::move(fused)});
          earlier.alternatives.clear();
        }
      }
      if (choice.alternatives.size() == 1) alone[root.node()] = choices.size();
      choices.push_back(std::move(choice));
    }
    std::erase_if(choices, [](const Choice& choice) { return choice.alternatives.empty(); });
    offer_rewrites(schedule_, roles_, target_, std::bind_front(&Cutter::rewritten_tasks, this), choices);
    choose_images(schedule_, roles_, target_, choices);
    for (Choice& choice : choices) {
      for (std::vector<Task>& tasks : choice.alternatives) {
        for (Task& task : tasks) task.key = key_of(task);
      }
    }
    return choices;
  }

 private:
  static bool is_small_stencil(const Task& task) {
    const Structure structure(task);
    return task.row_totals.empty() && !structure.contraction && structure.terms() <= max_fused_terms;
  }

  // The kernel whose result a contraction alone reads, once for each of its rows and terms.
  Tensor fusable_producer(const Task& task) const {
    const Structure structure(task);
    if (!structure.contraction || !task.row_totals.empty()) return {};
    const Contraction& contraction = *structure.contraction;
    const std::vector<Tensor> reads = tensors_read(contraction.a.access);
    if (reads.size() != 1 || !is_placeholder(reads[0]) || contraction.a.access->has_reduce) return {};
    const int64_t rows = element_count(extents_of(contraction.batch + contraction.rows));
    if (rows * structure.terms() != element_count(reads[0]->shape)) return {};
    const std::vector<Tensor> tensors = tensors_of(task.pipeline);
    const Tensor& producer = task.originals[std::find(tensors.begin(), tensors.end(), reads[0]) - tensors.begin()];
    const StageState& state = schedule_[producer];
    if (state.is_output || state.memory || is_hosted(producer) || !task.shared.empty()) return {};
    int loads = 0;
    for (const Tensor& stage : task.pipeline.stages()) loads += has(tensors_read(stage->body), reads[0]);
    return loads == 1 && schedule_.readers_of(producer).size() == 1 ? producer : Tensor();
  }

  bool is_hosted(const Tensor& stage) const {
    const std::vector<Tensor> readers = schedule_.readers_of(stage);
    return schedule_[stage].window ||
           std::any_of(readers.begin(), readers.end(), [&](const Tensor& r) { return role(r) == Role::in_place; });
  }

  std::vector<Task> rewritten_tasks(Replacement replacement, const std::vector<Tensor>& roots) {
    const auto rewrite = std::make_shared<const Replacement>(std::move(replacement));
    std::vector<Task> tasks;
    for (const std::vector<Tensor>& stages : {rewrite->kernels, roots}) {
      for (const Tensor& root : stages) tasks.push_back(make_task(root, {}, rewrite));
    }
    // Names tell the alternatives apart in a tuner's table.
    for (Task& task : tasks) {
      if (rewrite->how != Rewrite::merge) task.label += fmt::format(" ({})", name_of(rewrite->how));
    }
    return tasks;
  }

  bool is_new(const Tensor& tensor) const { return !schedule_.numbers.contains(tensor.node()); }

  Expr body_of(const Tensor& stage, const Replacement* rewrite) const {
    for (size_t i = 0; rewrite != nullptr && i < rewrite->stages.size(); ++i) {
      if (rewrite->stages[i] == stage) return rewrite->bodies[i];
    }
    return is_new(stage) ? stage->body : schedule_[stage].body;
  }

  // What stands in a task for a tensor that is computed elsewhere.
  Tensor stand_in(const Tensor& tensor, std::vector<Tensor>& inputs, const Replacement* rewrite) {
    if (is_constant(tensor)) return tensor;
    if (rewrite != nullptr && tensor == rewrite->weights) {
      std::shared_ptr<const Buffer>& zeros = zeros_[{tensor.type(), tensor.shape()}];
      if (!zeros) zeros = std::make_shared<const Buffer>(tensor.type(), tensor.shape());
      return Tensor(std::make_shared<const TensorNode>(
          TensorNode{TensorNode::Kind::constant, tensor.name(), tensor.type(), tensor.shape(), {}, {}, zeros}));
    }
    if (is_stage(tensor) && !is_new(tensor) && schedule_[tensor].is_folded())
      return constant(tensor.name(), evaluate_constant(tensor), {});
    return inputs.emplace_back(
        placeholder(fmt::format("{}#{}", tensor.name(), inputs.size()), tensor.type(), tensor.shape(), Location()));
  }

  bool is_interior(const Tensor& tensor) const {
    return !is_placeholder(tensor) && !has(schedule_.pipeline.outputs(), tensor);
  }

  Task make_task(const Tensor& root, const Tensor& fused, const std::shared_ptr<const Replacement>& replacement = {}) {
    const auto merged_producers = [&](const Tensor& stage) {
      std::vector<Tensor> reads = tensors_read(body_of(stage, replacement.get()));
      std::erase_if(reads, [&](const Tensor& read) {
        if (is_new(read)) return read == replacement->weights || has(replacement->kernels, read);
        return role(read) != Role::inlined && role(read) != Role::row_total && read != fused;
      });
      return reads;
    };
    const std::vector<Tensor> stages = stages_in_order({root}, merged_producers);
    std::unordered_map<const TensorNode*, Tensor> copies;
    std::unordered_map<const TensorNode*, Tensor> originals;
    std::vector<Tensor> inputs;
    std::vector<Param> params;
    std::vector<Tensor> row_totals;
    std::vector<Tensor> shared;
    std::vector<Tensor> held;
    double flops = 0;
    int64_t bytes = element_count(root.shape()) * static_cast<int64_t>(size_of(root.type()));
    for (const Tensor& stage : stages) {
      const Expr body = rewrite(without_markers(body_of(stage, replacement.get())), [&](const Expr& e) {
        if (e->op != Op::load) return e;
        Tensor& copy = copies[e->tensor.node()];
        if (!copy.defined()) {
          Tensor& weights = weights_[e->tensor.node()];
          copy = weights.defined() ? weights : stand_in(e->tensor, inputs, replacement.get());
          if (is_constant(copy) && !is_new(e->tensor)) weights = copy;
          originals[copy.node()] = e->tensor;
          bytes += element_count(copy.shape()) * static_cast<int64_t>(size_of(copy.type()));
        }
        return make_load(copy, e->args, e->where);
      });
      const Tensor copy = copies[stage.node()] = compute(stage.name(), stage->axes, body, stage->where);
      originals[copy.node()] = stage;
      flops += operation_count(body) * static_cast<double>(element_count(stage.shape()));
      if (!is_new(stage) && role(stage) == Role::row_total) row_totals.push_back(copy);
      if (replacement && has(replacement->held, stage)) held.push_back(copy);
      for (const Param& param : schedule_.pipeline.params()) {
        const auto is_param = [&](const Param& other) { return other.node() == param.node(); };
        if (uses(body, param.node().get()) && std::none_of(params.begin(), params.end(), is_param))
          params.push_back(param);
      }
    }
    for (auto stage = std::next(stages.rbegin()); stage != stages.rend(); ++stage) {
      if (is_new(*stage)) continue;
      const std::vector<Tensor> readers = schedule_.readers_of(*stage);
      const auto elsewhere = [&](const Tensor& reader) {
        return !has(stages, reader) || has(shared, copies.at(reader.node()));
      };
      if (std::any_of(readers.begin(), readers.end(), elsewhere)) shared.push_back(copies.at(stage->node()));
    }
    Task task{.label = fused.defined() ? fused.name() + " + " + root.name() : root.name(),
              .pipeline = Pipeline(root.name(), inputs, {copies.at(root.node())}, params, {}),
              .flops = static_cast<int64_t>(std::min(flops, 0x1p62)),
              .bytes = bytes,
              .row_totals = row_totals,
              .shared = shared,
              .held = held,
              .rewrite = replacement};
    for (const Tensor& tensor : tensors_of(task.pipeline)) task.originals.push_back(originals.at(tensor.node()));
    for (const Tensor& input : inputs) {
      if (is_interior(originals.at(input.node()))) task.interior.push_back(input);
    }
    if (is_interior(root)) task.interior.push_back(task.pipeline.outputs()[0]);
    return task;
  }

  const ScheduleState& schedule_;
  const Target& target_;
  std::vector<Role> roles_;
  std::vector<Tensor> order_;
  std::unordered_map<const TensorNode*, Tensor> weights_;
  std::map<std::pair<Type, Shape>, std::shared_ptr<const Buffer>> zeros_;
};

// For a stage whose loops the user began to schedule and left unbound.
void bind_outer_loops(Schedule& schedule, const Tensor& tensor, const Target& target) {
  const ScheduleState& state = schedule.state();
  const StageState& stage = state[tensor];
  const auto hosts_a_stage = [&](const Axis& loop) {
    return std::any_of(stage.attached.begin(), stage.attached.end(),
                       [&](const Tensor& guest) { return same(*state[guest].at, loop); });
  };
  const bool shares_memory = std::any_of(stage.attached.begin(), stage.attached.end(), [&](const Tensor& guest) {
    return state.memory_of(state[guest]) == Memory::local;
  });
  std::vector<Axis> outer;
  bool hosts = false;
  for (const Loop& loop : stage.loops) {
    if (!loop.reduces && loop.kind == LoopKind::serial) outer.push_back(loop.axis);
    if ((hosts = hosts_a_stage(loop.axis))) break;
  }
  Stage handle = schedule[tensor];
  if (target.is_cpu()) {
    handle.parallel(outer);
    return;
  }
  if (outer.empty() || hosts || shares_memory || stage.has_root_cache) {
    handle.bind_groups(outer);
    return;
  }
  const auto [groups, threads] = handle.split(handle.fuse(outer), std::min(target.max_threads, 64));
  handle.bind_groups({groups}).bind_threads({threads});
}

class DefaultSchedules {
 public:
  struct Entry {
    std::string trace;
    double cycles = 0;
  };

  explicit DefaultSchedules(const Target& target) : target_(target) {}

  const Entry& of(const Task& task) {
    const auto [entry, fresh] = entries_.try_emplace(task.key);
    if (fresh) {
      const std::unique_ptr<Space> space = make_space(task, target_);
      const Config best = best_configs(*space, 1)[0];
      entry->second = {space->schedule(best).to_json(), space->estimate(best)->cycles};
    }
    return entry->second;
  }

  double cycles(const std::vector<Task>& tasks) {
    double total = 0;
    for (const Task& task : tasks) {
      try {
        total += (of(task).cycles + launch_cycles) * (task.rewrite ? rewrite_handicap : 1);
      } catch (const Error& error) {
        if (!task.rewrite || error.diagnostic().code != "device-limit") throw;
        return std::numeric_limits<double>::infinity();
      }
    }
    return total;
  }

  const std::vector<Task>& favourite(const Choice& choice) {
    return *std::ranges::min_element(choice.alternatives, {}, [&](const auto& tasks) { return cycles(tasks); });
  }

 private:
  const Target& target_;
  std::map<std::string, Entry> entries_;
};

// Empty unless each has one.
std::vector<double> recorded_times(const std::vector<Task>& tasks, const TunedLookup& lookup) {
  std::vector<double> times;
  for (const Task& task : tasks) {
    const std::optional<Tuned> tuned = lookup ? lookup(task.key) : std::nullopt;
    if (!tuned) return {};
    times.push_back(tuned->microseconds);
  }
  return times;
}

double price_of_a_launch(const std::vector<Choice>& choices, const TunedLookup& lookup) {
  std::vector<ChoiceTimes> all;
  for (const Choice& choice : choices) {
    ChoiceTimes& times = all.emplace_back();
    for (const std::vector<Task>& tasks : choice.alternatives) times.push_back(recorded_times(tasks, lookup));
    std::erase(times, std::vector<double>{});
  }
  return launch_price(all);
}

const std::vector<Task>& cheapest(const Choice& choice, const TunedLookup& lookup, double price,
                                  DefaultSchedules& defaults) {
  if (choice.alternatives.size() == 1) return choice.alternatives[0];
  const auto microseconds = [&](const std::vector<Task>& tasks) {
    const std::vector<double> times = recorded_times(tasks, lookup);
    if (times.empty()) return std::numeric_limits<double>::infinity();
    return std::accumulate(times.begin(), times.end(), price * static_cast<double>(times.size()));
  };
  // Otherwise a search that was cut short would leave a build slower than no search does.
  const std::vector<Task>& favourite = defaults.favourite(choice);
  const std::vector<Task>& fastest = *std::ranges::min_element(choice.alternatives, {}, microseconds);
  const bool is_beaten = !recorded_times(favourite, lookup).empty() && microseconds(fastest) < microseconds(favourite);
  return is_beaten ? fastest : favourite;
}

// Merged siblings are slices of one stage, and need no kernels of their own.
void apply_rewrites(const std::vector<ScheduledKernel>& kernels, Schedule& schedule) {
  std::vector<const Replacement*> rewrites;
  for (const ScheduledKernel& kernel : kernels) {
    const Replacement* rewrite = kernel.task.rewrite.get();
    if (rewrite != nullptr && !has(rewrites, rewrite)) apply(*rewrites.emplace_back(rewrite), schedule.state());
  }
  for (const Replacement* rewrite : rewrites) {
    if (rewrite->stages.size() == 1) continue;
    for (const Tensor& slice : rewrite->stages) schedule[slice].compute_inline();
  }
}

}  // namespace

Task with_weights(Task task) {
  if (!task.rewrite) return task;
  const std::vector<Tensor> tensors = tensors_of(task.pipeline);
  const auto weights = std::ranges::find(task.originals, task.rewrite->weights);
  if (weights == task.originals.end()) return task;
  std::unordered_map<const TensorNode*, Tensor> copies{
      {tensors[weights - task.originals.begin()].node(), constant(weights->name(), evaluate_constant(*weights), {})}};
  for (const Tensor& stage : task.pipeline.stages()) {
    const Expr body = rewrite(stage->body, [&](const Expr& e) {
      return copies.contains(e->tensor.node()) ? make_load(copies.at(e->tensor.node()), e->args, e->where) : e;
    });
    copies[stage.node()] = compute(stage.name(), stage->axes, body, stage->where);
  }
  for (std::vector<Tensor>* listed : {&task.row_totals, &task.shared, &task.images, &task.interior, &task.held}) {
    for (Tensor& tensor : *listed) tensor = is_stage(tensor) ? copies.at(tensor.node()) : tensor;
  }
  const Pipeline& old = task.pipeline;
  task.pipeline = Pipeline(old.name(), old.inputs(), {copies.at(old.outputs()[0].node())}, old.params(), {});
  return task;
}

std::vector<Choice> find_promising_choices(const Schedule& schedule, const Target& target) {
  std::vector<Choice> choices = find_choices(schedule, target);
  DefaultSchedules defaults(target);
  const auto is_rewritten = [](const std::vector<Task>& tasks) {
    return std::ranges::any_of(tasks, [](const Task& task) { return task.rewrite != nullptr; });
  };
  for (Choice& choice : choices) {
    if (choice.alternatives.size() == 1) continue;
    const auto favourite = choice.alternatives.begin() + (&defaults.favourite(choice) - choice.alternatives.data());
    std::rotate(choice.alternatives.begin(), favourite, favourite + 1);
    const double limit = hopeless_ratio * defaults.cycles(choice.alternatives[0]);
    std::erase_if(choice.alternatives, [&](const std::vector<Task>& tasks) {
      return is_rewritten(tasks) && defaults.cycles(tasks) > limit;
    });
  }
  return choices;
}

std::vector<Choice> find_choices(const Schedule& schedule, const Target& target) {
  return Cutter(schedule.state(), target).choices();
}

std::vector<ScheduledKernel> complete_schedule(Schedule& schedule, const Target& target, const TunedLookup& lookup) {
  Cutter cutter(schedule.state(), target);
  const std::vector<Choice> choices = cutter.choices();
  DefaultSchedules defaults(target);
  const double price = price_of_a_launch(choices, lookup);
  std::vector<ScheduledKernel> kernels;
  for (const Choice& choice : choices) {
    for (const Task& task : cheapest(choice, lookup, price, defaults)) {
      const std::optional<Tuned> tuned = lookup ? lookup(task.key) : std::nullopt;
      const bool has_trace = tuned && !tuned->trace.empty();
      kernels.push_back({task, has_trace ? tuned->trace : defaults.of(task).trace, has_trace});
    }
  }
  apply_rewrites(kernels, schedule);
  for (auto stage = cutter.order().rbegin(); stage != cutter.order().rend(); ++stage) {
    const bool is_rewritten = !same(schedule.state()[*stage].definition, (*stage)->body);
    if (cutter.role(*stage) == Role::in_place && !is_rewritten) schedule[*stage].compute_in_place();
  }
  for (const ScheduledKernel& kernel : kernels) replay(schedule, kernel.task.originals, kernel.trace);
  // What is left feeds, or is, a stage that the user scheduled.
  for (const Tensor& tensor : cutter.order()) {
    const StageState& stage = schedule.state()[tensor];
    if (stage.placement != Placement::root || stage.is_bound() || stage.is_folded()) continue;
    if (cutter.role(tensor) == Role::inlined) {
      schedule[tensor].compute_inline();
    } else {
      bind_outer_loops(schedule, tensor, target);
    }
  }
  store_in_images(schedule, kernels, target);
  return kernels;
}

Tensor original_of(const Task& task, const Tensor& tensor) {
  const std::vector<Tensor> tensors = ir::tensors_of(task.pipeline);
  return task.originals.at(std::ranges::find(tensors, tensor) - tensors.begin());
}

}  // namespace weft::autoscheduler
