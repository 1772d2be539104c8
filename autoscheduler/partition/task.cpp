#include "autoscheduler/partition/task.h"

#include <algorithm>
#include <functional>
#include <map>

#include "autoscheduler/partition/alternatives.h"
#include "autoscheduler/partition/fusion.h"
#include "autoscheduler/partition/hints.h"
#include "autoscheduler/partition/images.h"
#include "autoscheduler/partition/softmax.h"
#include "autoscheduler/partition/stencils.h"
#include "autoscheduler/partition/structure.h"
#include "autoscheduler/partition/variants.h"
#include "autoscheduler/partition/weights.h"
#include "dsl/copies.h"
#include "dsl/error.h"
#include "dsl/evaluate.h"
#include "dsl/lengths.h"
#include "dsl/packed.h"
#include "dsl/print.h"
#include "dsl/update.h"
#include "runtime/shared_bytes.h"
#include "schedules/lengths.h"
#include "schedules/lower/repeats.h"

namespace weft::autoscheduler {

using namespace ir;

namespace {

// A producer with more terms than this is too costly to compute again in each group that reads it.
constexpr int64_t max_fused_terms = 64;
constexpr int64_t least_shared_bytes = 64 << 10;

// Until a task is to run, zeros stand in for weights that take long to compute.
bool is_deferred(const Tensor& weights, const Replacement* rewrite) {
  return (rewrite != nullptr && weights == rewrite->weights) ||
         (is_stage(weights) && element_count(weights.shape()) >= least_large_weights);
}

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
    print.add(task.is(Trait::row_total, stage) + 2 * task.is(Trait::shared, stage) + 4 * task.is(Trait::held, stage) +
              8 * task.is(Trait::softmax, stage) + 64 * task.is(Trait::local, stage));
  }
  for (const Tensor& tensor : tensors_of(task.pipeline))
    print.add(static_cast<int64_t>(tensor->kind) + 8 * task.is(Trait::image, tensor));
  if (task.multiplies_tiles || task.is_chained) print.add(task.multiplies_tiles + 2 * task.is_chained);
  for (const Param& param : task.pipeline.params()) {
    if (!task.lengths.contains(param.node().get())) continue;
    print.add(param.node());
    print.add(task.lengths.at(param.node().get()));
  }
  return digest(task.hints.empty() ? print.text() : print.text() + trace_to_json(task.hints));
}

double typical_operations(const Task& task, const Expr& body) {
  double count = operation_count(body);
  visit(body, [&](const Expr& e) {
    if (e->op != Op::reduce) return e->has_reduce;
    const std::vector<Axis>& axes = e->reduction->axes;
    count -= operation_count(e) * (1 - static_cast<double>(task.typical(axes)) / static_cast<double>(points(axes)));
    return false;
  });
  return std::max(count, 0.0);
}

void count_work(Task& task) {
  double flops = 0;
  task.bytes = 0;
  for (const Tensor& tensor : tensors_of(task.pipeline)) {
    const int64_t elements = task.typical(tensor.extents());
    if (is_stage(tensor)) flops += typical_operations(task, tensor->body) * static_cast<double>(elements);
    if (!is_stage(tensor) || tensor == task.pipeline.outputs()[0])
      task.bytes += elements * static_cast<int64_t>(size_of(tensor.type()));
  }
  task.flops = static_cast<int64_t>(std::min(flops, 0x1p62));
}

class Cutter {
 public:
  Cutter(const ScheduleState& schedule, const Target& target, const LengthValues& typical,
         const std::vector<Role>& roles)
      : schedule_(schedule), target_(target), typical_(typical), roles_(roles), stored_(schedule) {
    for (const Length& length : lengths_of(schedule.pipeline)) lengths_.push_back(length.var);
  }

  std::vector<Choice> choices() {
    std::vector<Choice> choices;
    std::unordered_map<const TensorNode*, size_t> alone;
    const std::vector<Tensor> stages = schedule_.stages_that_run();
    const Nesting nesting = nesting_of(schedule_, stages);
    for (const Tensor& root : stages) {
      if (role(root) != Role::root) continue;
      Choice choice = choice_of(root, nesting);
      if (const Tensor producer = fusable_producer(choice.alternatives[0][0]); alone.contains(producer.node())) {
        Choice& earlier = choices[alone.at(producer.node())];
        Task fused = make_task(root, {producer});
        if (earlier.repeat == choice.repeat && is_cheap_to_repeat(earlier.alternatives[0][0]) &&
            Structure(fused).contraction) {
          choice.alternatives[0].insert(choice.alternatives[0].begin(), std::move(earlier.alternatives[0][0]));
          choice.alternatives.push_back({std::move(fused)});
          earlier.alternatives.clear();
        }
      }
      if (choice.alternatives.size() == 1) alone[root.node()] = choices.size();
      choices.push_back(std::move(choice));
    }
    std::erase_if(choices, [](const Choice& choice) { return choice.alternatives.empty(); });
    offer_stencil_chains(schedule_, roles_, target_, std::bind_front(&Cutter::chain_task, this), choices);
    offer_rewrites(schedule_, roles_, target_, std::bind_front(&Cutter::rewritten_tasks, this), choices);
    offer_fused_softmax(schedule_, roles_, target_, std::bind_front(&Cutter::softmax_task, this), choices);
    add_hinted(stages, nesting, choices);
    offer_tile_products(target_, choices);
    offer_chains(target_, choices);
    choose_images(schedule_, roles_, target_, choices);
    for (Choice& choice : choices) {
      for (std::vector<Task>& tasks : choice.alternatives) {
        for (Task& task : tasks) task.key = key_of(task);
      }
    }
    return choices;
  }

 private:
  Role role(const Tensor& tensor) const { return roles_[schedule_.number_of(tensor)]; }

  Choice choice_of(const Tensor& root, const Nesting& nesting) {
    Choice choice{.alternatives = {{make_task(root, {})}}, .repeat = nesting.around(root)};
    for (const Tensor& repeat : nesting.all_around(root)) {
      const Extent& count = *step_of(repeat)->length;
      choice.importance *= static_cast<double>(std::max<int64_t>(value_of(count, typical_).value_or(count.max()), 1));
    }
    return choice;
  }

  // Their loops are the user's, so they are neither fused with other kernels nor rewritten.
  void add_hinted(const std::vector<Tensor>& stages, const Nesting& nesting, std::vector<Choice>& choices) {
    for (auto root = stages.begin(); root != stages.end(); ++root) {
      if (!has_only_hints(schedule_[*root])) continue;
      Choice choice = choice_of(*root, nesting);
      Task& task = choice.alternatives[0][0];
      task.hints = hints_of(schedule_[*root], task.pipeline);
      const auto is_later = [&](const Choice& other) {
        return std::find(root, stages.end(), other.alternatives[0].back().originals.back()) != stages.end();
      };
      const auto place = std::ranges::find_if(choices, is_later);
      choices.insert(place, std::move(choice));
    }
  }

  bool is_cheap_to_repeat(const Task& task) const {
    const Structure structure(task);
    if (structure.contraction || task.has(Trait::local)) return false;
    if (!task.has(Trait::row_total)) return structure.terms() <= max_fused_terms;
    // The norm of a lone row takes a group less time than a kernel takes to start.
    return !target_.is_cpu() && task.typical(axes_across_and_along_rows(task, structure).first) == 1;
  }

  // The kernel whose result a contraction alone reads, once for each of its rows and terms.
  Tensor fusable_producer(const Task& task) const {
    const Structure structure(task);
    if (!structure.contraction || task.has(Trait::row_total)) return {};
    const Contraction& contraction = *structure.contraction;
    const std::vector<Tensor> reads = tensors_read(contraction.a.access);
    if (reads.size() != 1 || !is_placeholder(reads[0]) || contraction.a.access->has_reduce) return {};
    const int64_t rows = element_count(extents_of(contraction.batch + contraction.rows));
    if (rows * structure.terms() != element_count(reads[0]->shape)) return {};
    const std::vector<Tensor> tensors = tensors_of(task.pipeline);
    const Tensor& producer = task.originals[std::find(tensors.begin(), tensors.end(), reads[0]) - tensors.begin()];
    const StageState& state = schedule_[producer];
    if (is_stage(producer) && state.body->has_sweep) return {};
    if (state.is_result || state.memory || is_kept_at_root(schedule_, producer) || is_hosted(producer) ||
        task.has(Trait::shared))
      return {};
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

  Task softmax_task(const Tensor& root, const std::vector<Tensor>& replaced) {
    Task task = make_task(root, {}, {}, replaced);
    task.label += " (fused softmax)";
    return task;
  }

  Task chain_task(const Tensor& root, const std::vector<Tensor>& members) { return make_task(root, members); }

  bool is_new(const Tensor& tensor) const { return !schedule_.numbers.contains(tensor.node()); }

  Expr body_of(const Tensor& stage, const Replacement* rewrite) const {
    for (size_t i = 0; rewrite != nullptr && i < rewrite->stages.size(); ++i) {
      if (rewrite->stages[i] == stage) return rewrite->bodies[i];
    }
    return is_new(stage) ? stage->body : schedule_[stage].body;
  }

  // What stands in a task for a tensor that is computed elsewhere.
  Tensor stand_in(const Tensor& tensor, const Extents& extents, std::vector<Tensor>& inputs,
                  const Replacement* rewrite) {
    const bool is_known = is_new(tensor) ? is_constant(tensor) || tensor == rewrite->weights
                                         : is_constant(tensor) || (is_stage(tensor) && schedule_[tensor].is_folded());
    if (!is_known || stored_.in_place.contains(tensor.node())) {
      return inputs.emplace_back(
          placeholder(fmt::format("{}#{}", tensor.name(), inputs.size()), tensor.type(), extents, Location()));
    }
    if (is_constant(tensor)) return tensor;
    if (!is_deferred(tensor, rewrite)) return constant(tensor.name(), evaluate_constant(tensor), {});
    std::shared_ptr<const Buffer>& zeros = zeros_[{tensor.type(), tensor.shape()}];
    if (!zeros) {
      zeros = std::make_shared<const Buffer>(tensor.type(), tensor.shape());
      runtime::release_pages(zeros->bytes());
    }
    return Tensor(std::make_shared<const TensorNode>(
        TensorNode{TensorNode::Kind::constant, tensor.name(), tensor.type(), tensor.shape(), {}, {}, zeros}));
  }

  bool is_interior(const Tensor& tensor) const {
    return is_carried(tensor) || (!is_placeholder(tensor) && !stored_.in_place.contains(tensor.node()) &&
                                  !has(schedule_.pipeline.outputs(), tensor));
  }

  // The params that `stages` use, and then the lengths.
  std::vector<Var> scalars_of(const std::vector<Tensor>& stages, const Replacement* rewrite) const {
    std::vector<Var> scalars, lengths;
    const auto add = [](std::vector<Var>& list, const Var& var) {
      if (!has(list, var)) list.push_back(var);
    };
    for (const Tensor& stage : stages) {
      const Expr body = body_of(stage, rewrite);
      for (const Param& param : schedule_.pipeline.params()) {
        if (!has(lengths_, param.node()) && uses(body, param.node().get())) add(scalars, param.node());
      }
      if (lengths_.empty()) continue;
      const std::function<void(const Expr&)> add_lengths = [&](const Expr& e) {
        for (const Var& var : free_vars(e)) {
          if (is_step(var)) add_lengths(*var->length);
          if (has(lengths_, var)) add(lengths, var);
        }
      };
      std::ranges::for_each(stage.extents(), add_lengths);
      add_lengths(body);
      visit(body, [&](const Expr& e) {
        if (e->op == Op::load) std::ranges::for_each(e->tensor.extents(), add_lengths);
        if (e->reduction) std::ranges::for_each(lengths_of(e->reduction->axes), add_lengths);
        return true;
      });
    }
    scalars.insert(scalars.end(), lengths.begin(), lengths.end());
    return scalars;
  }

  // A kernel that appends to a state writes only what is new, as its task does when the state is empty.
  int64_t typical_length(const Var& length, const Tensor& root) const {
    for (const auto& [state, next] : schedule_.pipeline.state()) {
      if (next == root && has(lengths_used(state), length) && find_window(state, next)) return length->range.min;
    }
    return typical_.contains(length.get()) ? typical_.at(length.get()) : length->range.max;
  }

  // A call in which the kernel has nothing to do says nothing of its speed.
  void choose_lengths(Task& task, const Tensor& root, const std::vector<Var>& scalars) const {
    const auto is_idle = [&](const Extent& extent) { return value_of(extent, task.lengths) == 0; };
    for (const bool longest : {false, true}) {
      for (size_t i = 0; i < scalars.size(); ++i) {
        const Var& var = scalars[i];
        if (!has(lengths_, var)) continue;
        task.lengths[task.pipeline.params()[i].node().get()] = longest ? var->range.max : typical_length(var, root);
      }
      bool has_steps = true;
      for (const Param& param : task.pipeline.params()) {
        if (!is_step(param.node())) continue;
        const int64_t count = value_of(*param.node()->length, task.lengths).value();
        task.lengths[param.node().get()] = count / 2;
        has_steps &= count > 0;
      }
      if (has_steps && std::ranges::none_of(task.pipeline.outputs()[0].extents(), is_idle)) break;
    }
    std::vector<std::string> values;
    for (const Param& param : task.pipeline.params()) {
      if (task.lengths.contains(param.node().get()) && !is_step(param.node()))
        values.push_back(fmt::format("{}={}", param.name(), task.lengths.at(param.node().get())));
    }
    if (!values.empty()) task.label += fmt::format(" [{}]", join(values));
  }

  Task make_task(const Tensor& root, const std::vector<Tensor>& fused,
                 const std::shared_ptr<const Replacement>& replacement = {}, const std::vector<Tensor>& softmax = {}) {
    const auto merged_producers = [&](const Tensor& stage) {
      std::vector<Tensor> reads = tensors_read(body_of(stage, replacement.get()));
      std::erase_if(reads, [&](const Tensor& read) {
        if (is_new(read)) return read == replacement->weights || has(replacement->kernels, read);
        return role(read) != Role::inlined && role(read) != Role::row_total && role(read) != Role::local &&
               !has(fused, read) && !has(softmax, read);
      });
      return reads;
    };
    const std::vector<Tensor> stages = stages_in_order({root}, merged_producers);
    std::unordered_map<const TensorNode*, Tensor> originals;
    std::vector<Tensor> inputs;
    std::vector<Param> params;
    std::vector<std::pair<Tensor, Trait>> traits;
    Copies copies([&](const Tensor& read) {
      Tensor& weights = weights_[read.node()];
      Tensor copy = weights.defined() ? weights : stand_in(read, copies.of(read.extents()), inputs, replacement.get());
      if (is_constant(copy) && !is_new(read)) weights = copy;
      originals[copy.node()] = read;
      return copy;
    });
    const std::vector<Var> scalars = scalars_of(stages, replacement.get());
    for (const Var& var : scalars) {
      // A length may have the name of a stage, but two arguments of the task may not.
      const std::string name = var->name == root.name() && has(lengths_, var) ? var->name + "#" : var->name;
      if (is_step(var) && name != var->name)
        copies.set(var, make_step(name, copies.of(Extents{*var->length})[0]));
      else if (is_computed(var) || name != var->name)
        copies.set(
            var,
            Param(name, var->type, static_cast<double>(var->range.min), static_cast<double>(var->range.max)).node());
      params.emplace_back(copies.of(var));
    }
    for (const Tensor& stage : stages) {
      const Tensor copy = copies.copy(stage, without_markers(body_of(stage, replacement.get())));
      originals[copy.node()] = stage;
      if (has(softmax, stage)) {
        traits.emplace_back(copy, Trait::softmax);
      } else if (!is_new(stage) && role(stage) == Role::row_total) {
        traits.emplace_back(copy, Trait::row_total);
      } else if (!is_new(stage) && role(stage) == Role::local) {
        traits.emplace_back(copy, Trait::local);
      }
      if (replacement && has(replacement->held, stage)) traits.emplace_back(copy, Trait::held);
    }
    for (auto stage = std::next(stages.rbegin()); stage != stages.rend(); ++stage) {
      if (is_new(*stage)) continue;
      const std::vector<Tensor> readers = schedule_.readers_of(*stage);
      const auto elsewhere = [&](const Tensor& reader) {
        return !has(stages, reader) || has(traits, {copies.of(reader), Trait::shared});
      };
      if (std::any_of(readers.begin(), readers.end(), elsewhere)) traits.emplace_back(copies.of(*stage), Trait::shared);
    }
    const char* joint = fused.size() == 1 ? " + " : " ... ";
    Task task{.label = fused.empty() ? root.name() : fused[0].name() + joint + root.name(),
              .pipeline = Pipeline(root.name(), inputs, {copies.of(root)}, params, {}),
              .traits = std::move(traits),
              .rewrite = replacement};
    choose_lengths(task, root, scalars);
    count_work(task);
    for (const Tensor& tensor : tensors_of(task.pipeline)) task.originals.push_back(originals.at(tensor.node()));
    for (const Tensor& input : inputs) {
      if (is_interior(originals.at(input.node()))) task.traits.emplace_back(input, Trait::interior);
    }
    if (is_interior(root)) task.traits.emplace_back(task.pipeline.outputs()[0], Trait::interior);
    return task;
  }

  const ScheduleState& schedule_;
  const Target& target_;
  const LengthValues& typical_;
  const std::vector<Role>& roles_;
  const StoredWeights stored_;
  std::vector<Var> lengths_;
  std::unordered_map<const TensorNode*, Tensor> weights_;
  std::map<std::pair<Type, Shape>, std::shared_ptr<const Buffer>> zeros_;
};

}  // namespace

bool Task::is(Trait trait, const Tensor& tensor) const {
  return std::ranges::count(traits, std::pair(tensor, trait)) > 0;
}

bool Task::has(Trait trait) const { return std::ranges::count(traits, trait, &std::pair<Tensor, Trait>::second) > 0; }

std::vector<Tensor> Task::all(Trait trait) const {
  std::vector<Tensor> tensors;
  for (const auto& [tensor, its_trait] : traits) {
    if (its_trait == trait) tensors.push_back(tensor);
  }
  return tensors;
}

int64_t Task::typical(const Extents& extents) const {
  int64_t count = 1;
  for (const Extent& extent : extents)
    count *= extent.is_static() ? extent.max() : std::max<int64_t>(value_of(extent, lengths).value(), 1);
  return count;
}

bool Task::shares_packing(const Tensor& weights) const {
  return !lengths.empty() &&
         element_count(weights.shape()) * static_cast<int64_t>(size_of(weights.type())) >= least_shared_bytes;
}

Task at_lengths(Task task, LengthValues lengths) {
  task.lengths = std::move(lengths);
  count_work(task);
  return task;
}

Task with_weights(Task task) {
  const std::vector<Tensor> tensors = tensors_of(task.pipeline);
  Copies copies;
  bool has_zeros = false;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& weights = task.originals[i];
    if (!is_constant(tensors[i]) || !is_deferred(weights, task.rewrite.get())) continue;
    copies.set(tensors[i], constant(weights.name(), evaluate_constant(weights), {}));
    has_zeros = true;
  }
  if (!has_zeros) return task;
  for (const Tensor& stage : task.pipeline.stages()) copies.copy(stage);
  for (auto& [tensor, trait] : task.traits) tensor = is_stage(tensor) ? copies.of(tensor) : tensor;
  const Pipeline& old = task.pipeline;
  task.pipeline = Pipeline(old.name(), old.inputs(), {copies.of(old.outputs()[0])}, old.params(), {});
  return task;
}

std::vector<Choice> find_choices(const Schedule& schedule, const Target& target, const LengthValues& typical) {
  return find_choices(schedule, target, typical, assign_roles(schedule.state(), target));
}

std::vector<Choice> find_choices(const Schedule& schedule, const Target& target, const LengthValues& typical,
                                 const std::vector<Role>& roles) {
  return Cutter(schedule.state(), target, typical, roles).choices();
}

Tensor original_of(const Task& task, const Tensor& tensor) {
  const std::vector<Tensor> tensors = ir::tensors_of(task.pipeline);
  return task.originals.at(std::ranges::find(tensors, tensor) - tensors.begin());
}

}  // namespace weft::autoscheduler
