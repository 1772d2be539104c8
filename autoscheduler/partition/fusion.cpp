#include "autoscheduler/partition/fusion.h"
#include "autoscheduler/partition/blocks.h"

#include <algorithm>
#include <set>
#include <utility>

#include "autoscheduler/partition/hints.h"
#include "autoscheduler/partition/launch_price.h"
#include "autoscheduler/partition/reads.h"
#include "autoscheduler/partition/scans.h"
#include "autoscheduler/partition/weights.h"
#include "dsl/lengths.h"
#include "dsl/sweeps.h"
#include "dsl/update.h"
#include "schedules/lower/repeats.h"
#include "schedules/lower/signature.h"

namespace weft::autoscheduler {

using namespace ir;

namespace {

constexpr int max_fused_stages = 48;
// A stage that is inlined at several places is compiled once for each.
constexpr int max_fused_loads = 256;
// The proof of a read's bounds takes twice as long for each fold of an index that is nested in another.
constexpr int max_nested_folds = 3;
// Each load that a stage chooses from is a branch in every reader.
constexpr int max_free_choices = 2;
constexpr size_t max_branch_stages = 16;
constexpr int max_skipped_reductions = 4;
// An elementwise stage is inlined if that computes its elements no more than this many times over.
constexpr double max_recomputation = 1.25;
// A stage that does no more than this to each element of a cache is inlined, or each call would copy the cache.
constexpr double max_operations_on_cache = 2;
constexpr double slow_operations = 20;  // simple ones, for a division or a transcendental function
// One group works on a row, so a longer one is better spread over the device in several kernels.
constexpr int64_t max_row = 1 << 16;

double points(const std::vector<Axis>& axes) { return static_cast<double>(element_count(extents_of(axes))); }

Extent count_of(const std::vector<Axis>& axes) { return product_of(lengths_of(axes)); }

// Computed lengths are counted for each kernel, as a detector may have hundreds.
int arguments_for_lengths(const Pipeline& pipeline) {
  int count = 0;
  for (const Length& length : lengths_of(pipeline)) {
    if (length.source != Length::Source::param && length.source != Length::Source::computed &&
        length.source != Length::Source::step)
      count += argument_count(Parameter::Kind::length);
  }
  return count;
}

// Those of a stage, and of what it reads.
std::set<const VarNode*> computed_lengths_of(const Tensor& stage) {
  std::set<const VarNode*> lengths;
  const auto note = [&](const Expr& e) {
    if (e->op == Op::var && e->var->source.defined()) lengths.insert(e->var.get());
    return true;
  };
  for (const Var& var : lengths_used(stage)) note(make_var(var));
  for (const Tensor& read : tensors_read(stage->body)) {
    for (const Extent& extent : read.extents()) visit(extent, note);
  }
  return lengths;
}

class RoleAssigner {
 public:
  RoleAssigner(const ScheduleState& schedule, const Target& target)
      : schedule_(schedule), target_(target), roles_(schedule.tensors.size(), Role::given), nodes_(roles_.size()) {
    const auto reads = [&](const Tensor& stage) {
      return schedule[stage].is_folded() ? std::vector<Tensor>{} : tensors_read(schedule[stage].body);
    };
    const std::vector<Tensor> stages = schedule.stages_that_run();
    const Nesting nesting = nesting_of(schedule, stages);
    for (const Tensor& tensor : stages) {
      const StageState& stage = schedule[tensor];
      const int index = order_.emplace_back(schedule.number_of(tensor));
      for (const Tensor& read : reads(tensor)) {
        nodes_[index].producers.push_back(schedule.number_of(read));
        nodes_[schedule.number_of(read)].readers.push_back(index);
        nodes_[schedule.number_of(read)].enters_repeat |= nesting.around(read) != nesting.around(tensor);
      }
      for (const Tensor& repeat : nesting.all_around(tensor)) {
        nodes_[index].runs *= static_cast<double>(std::max<int64_t>(step_of(repeat)->length->max(), 1));
        ++nodes_[index].steps;
      }
      const bool open = is_unscheduled(stage);
      if (open && !stage.is_folded()) roles_[index] = Role::root;
      nodes_[index].pinned = !open || stage.is_folded() || stage.is_result || stage.window || stage.memory ||
                             !stage.padding.empty() || !stage.layout.empty() || is_kept_at_root(schedule, tensor);
      nodes_[index].may_join_scan = !nodes_[index].pinned && stage.body->has_sweep;
      nodes_[index].pinned |= stage.body->has_sweep;
    }
  }

  std::vector<Role> run() {
    int reductions = 0;
    for (int index : order_) {
      nodes_[index].reductions_before = reductions += stage(index).body->has_reduce;
      find_absorbed(index);
      nodes_[index].is_cache = is_cache(index);
    }
    for (auto index = order_.rbegin(); index != order_.rend(); ++index) decide(*index);
    const StoredWeights weights(schedule_);
    for (const Tensor& tensor : schedule_.pipeline.stages()) {
      if (weights.inlined.contains(tensor.node())) inline_weights(schedule_.number_of(tensor));
    }
    for (int index : order_) limit_size(index);
    assign_local_roles(schedule_, target_, std::bind_front(&RoleAssigner::is_movable, this), roles_);
    return roles_;
  }

 private:
  struct Node {
    std::vector<int> producers;
    std::vector<int> readers;
    bool pinned = false;    // must stay in global memory
    bool carries = false;   // is a reduction, or an elementwise chain that can take one over
    bool absorbed = false;  // a later stage takes over its reduction
    bool is_cache = false;  // is state that is updated in place, or that moved or scaled
    bool decided = false;
    bool may_join_scan = false;  // is pinned only as it is a sweep
    bool enters_repeat = false;  // has a reader in a repeat that it is not in itself
    int steps = 0;               // of the repeats that it is in, each an argument
    double runs = 1;             // in a call, at most
    int reductions_before = 0;   // in the order of the stages
    double evaluations = 0;
    int fused_stages = 1;
    int fused_loads = 0;
    int nested_folds = 0;
    int arguments = 0;
    std::set<const VarNode*> computed_lengths;
  };

  const StageState& stage(int index) const { return schedule_.stages[index]; }
  bool is_movable(int index) const {
    return roles_[index] == Role::root && !nodes_[index].pinned && !nodes_[index].enters_repeat;
  }

  void inline_weights(int index) {
    roles_[index] = Role::inlined;
    nodes_[index].decided = true;
    for (const Tensor& read : tensors_read(stage(index).body))
      nodes_[index].producers.push_back(schedule_.number_of(read));
    measure(index);
  }

  bool is_cache(int index) const {
    const StageState& state = stage(index);
    for (const State& each : schedule_.pipeline.state()) {
      if (each.next == state.tensor) return find_window(each.tensor, each.next).has_value();
    }
    std::vector<int> sources = nodes_[index].producers;
    std::erase_if(sources,
                  [&](int source) { return is_constant(schedule_.tensors[source]) || stage(source).from_constants; });
    return sources.size() == 1 && nodes_[sources[0]].is_cache && !state.body->has_reduce &&
           load_sites(state.body, schedule_.tensors[sources[0]]) == 1 &&
           operation_count(state.body) <= max_operations_on_cache;
  }

  void find_absorbed(int index) {
    Node& node = nodes_[index];
    if (roles_[index] == Role::given && !can_take_reduction(stage(index), target_)) return;
    node.carries = stage(index).body->has_reduce;
    for (auto producer = node.producers.rbegin(); producer != node.producers.rend() && !node.carries; ++producer) {
      const Tensor& source = stage(*producer).tensor;
      if (!is_movable(*producer) || !nodes_[*producer].carries || nodes_[*producer].readers.size() != 1) continue;
      node.carries = nodes_[*producer].absorbed =
          reads_each_once(index, *producer) && always_loads(stage(index).body, source);
    }
    if (!node.carries) absorb_through_branches(index);
    if (!node.carries && regroups_rows_of_product(index) && leads_to_elementwise(index))
      node.carries = nodes_[node.producers[0]].absorbed = true;
  }

  // The stage that `index` reshapes or transposes, if it alone reads that and runs of the last axis stay whole. Or -1.
  int rearranged(int index) const {
    const StageState& state = stage(index);
    if (roles_[index] == Role::given || state.body->op != Op::load || state.axes.empty()) return -1;
    const auto moves = moved_stages(state.axes, state.body);
    if (moves.empty() || moves[0].first.rank() == 0 || !uses(moves[0].second.back(), moves[0].first.axes().back()))
      return -1;
    const int source = schedule_.number_of(moves[0].first);
    return is_movable(source) && nodes_[source].readers.size() == 1 ? source : -1;
  }

  // Exporters flatten the rows of a dense layer, or put the sequence before the batch, and undo that after it.
  bool regroups_rows_of_product(int index) const {
    int source = rearranged(index);
    if (source < 0 || !nodes_[source].carries ||
        !stage(source).axes.back().length().is(stage(index).axes.back().length()))
      return false;
    const auto is_absorbed = [&](int producer) { return nodes_[producer].absorbed; };
    while (!stage(source).body->has_reduce) source = *std::ranges::find_if(nodes_[source].producers, is_absorbed);
    return stage(source).reduced.size() == 1 && load_sites(stage(source).body) > 1 &&
           nodes_[index].producers.size() == 1;
  }

  bool leads_to_elementwise(int index) const {
    const std::vector<int>& readers = nodes_[index].readers;
    return !nodes_[index].pinned && !readers.empty() && std::ranges::all_of(readers, [&](int reader) {
      if (stage(reader).body->op == Op::load) return rearranged(reader) == index && leads_to_elementwise(reader);
      return !stage(reader).body->has_reduce && reads_each_once(reader, index);
    });
  }

  // Whether a reduction's kernel can write `index`, through the stages that only rearrange it.
  bool comes_from_reduction(int index) const {
    while (index >= 0 && !nodes_[index].carries) index = rearranged(index);
    return index >= 0;
  }

  // Whether `index` would have no kernel, were it not written in place: it reads its own share of other stages.
  bool is_slight(int index) const {
    const Node& node = nodes_[index];
    const auto is_shared = [&](int producer) {
      return stage(producer).from_constants || (points(stage(producer).axes) >= points(stage(index).axes) &&
                                                (nodes_[producer].readers.size() > 1 || is_slight(producer)));
    };
    return !node.carries && is_movable(index) && node.readers.size() == 1 && load_sites(stage(index).body) == 1 &&
           std::ranges::all_of(node.producers, is_shared);
  }

  bool reads_each_once(int reader, int producer) const {
    const StageState &source = stage(producer), &state = stage(reader);
    return count_of(source.axes).is(count_of(state.axes)) && reads_at(state.body, source.tensor, varying(state.axes));
  }

  // As in x * sigmoid(x): every elementwise path from a reduction meets again at `join`.
  void absorb_through_branches(int join) {
    std::vector<int> region{join};  // each stage after all of its readers
    const auto is_inside = [&](int index) { return std::ranges::count(region, index) > 0; };
    for (size_t i = 0; i < region.size() && region.size() < max_branch_stages; ++i) {
      for (const int producer : nodes_[region[i]].producers) {
        const auto follows = [&](int reader) { return is_inside(reader) && reads_each_once(reader, producer); };
        if (is_inside(producer) || !is_movable(producer) || !std::ranges::all_of(nodes_[producer].readers, follows))
          continue;
        if (!nodes_[producer].carries) {
          region.push_back(producer);
        } else if (nodes_[producer].readers.size() > 1 && is_always_read(producer, join)) {
          return absorb(producer, join);
        }
      }
    }
  }

  bool is_always_read(int index, int join) const {
    return index == join || std::ranges::any_of(nodes_[index].readers, [&](int reader) {
             return always_loads(stage(reader).body, stage(index).tensor) && is_always_read(reader, join);
           });
  }

  void absorb(int index, int join) {
    nodes_[index].carries = true;
    if (index == join || std::exchange(nodes_[index].absorbed, true)) return;
    for (const int reader : nodes_[index].readers) absorb(reader, join);
  }

  // Inlined, a scalar's check would be skipped in the calls that leave its readers empty.
  bool checks_for_empty_reader(int index) const {
    const auto may_be_empty = [&](int reader) {
      return std::ranges::any_of(stage(reader).tensor.extents(), [](const Extent& e) { return e.min() == 0; });
    };
    return stage(index).axes.empty() && stage(index).body->has_check &&
           std::ranges::all_of(nodes_[index].readers, may_be_empty);
  }

  // Whether a stage works so hard on its own indices, as a tone curve does, that storing it is worth a launch.
  bool is_table(int index, double if_inlined) const {
    double operations = 0;
    visit(stage(index).body, [&](const Expr& e) {
      const bool is_slow = (is_math(e->op) && e->op > Op::trunc) || (e->op == Op::div && is_float(e.type()));
      operations += is_slow && !e->has_load ? slow_operations : 0;
      return true;
    });
    const double saved = (if_inlined - max_recomputation * nodes_[index].evaluations) * operations;
    return saved >
           LaunchCosts(target_).launch_cycles * (target_.is_cpu() ? 1 : target_.compute_units * target_.lanes_per_unit);
  }

  void decide(int index) {
    Node& node = nodes_[index];
    const StageState& state = stage(index);
    double if_inlined = 0;
    for (int reader : node.readers) if_inlined += nodes_[reader].evaluations * loads_of(stage(reader), state.tensor);
    node.evaluations = points(state.axes) * node.runs;
    if (roles_[index] == Role::given || node.decided || checks_for_empty_reader(index)) return;
    const bool only_moves = !node.carries && operation_count(state.body) == 0 && !is_table(index, if_inlined);
    const bool is_free = only_moves && load_sites(state.body) <= max_free_choices;
    const bool is_cheap = !node.carries && if_inlined <= max_recomputation * node.evaluations;
    if (!node.carries && try_in_place(index)) return;
    if (!node.pinned && (node.absorbed || is_free || is_cheap || node.is_cache)) {
      roles_[index] = Role::inlined;
      if (!node.absorbed) node.evaluations = if_inlined;
    } else if (!state.body->has_reduce) {
      try_rows(index);
    } else if (target_.is_cpu() && has_scan(state.body)) {
      try_scan_of_rows(index);
    }
  }

  // As in an integral image: a scan down the rows computes each row of a scan across them, as it comes to it.
  void try_scan_of_rows(int root) {
    for (const int producer : nodes_[root].producers) {
      Node& node = nodes_[producer];
      if (!node.may_join_scan || node.enters_repeat || node.readers.size() != 1 || !reads_each_once(root, producer) ||
          !scans_cross(stage(root), stage(producer)))
        continue;
      roles_[producer] = Role::row_total;
      node.decided = true;
      return;
    }
  }

  bool try_in_place(int index) {
    const StageState& state = stage(index);
    // The next value of a state is written into the state, and a length is read from its own stage.
    if ((state.is_result && !state.is_output) || is_kept_at_root(schedule_, state.tensor)) return false;
    const auto moves = moved_stages(state.axes, state.body);
    // As in a rotary embedding, which swaps two halves. In place, each part would take a kernel.
    const auto is_slight_part = [&](const auto& move) { return is_slight(schedule_.number_of(move.first)); };
    if (moves.size() > 1 && moves.size() <= max_free_choices && std::ranges::all_of(moves, is_slight_part))
      return false;
    bool worth_it = moves.size() > 1 || nodes_[index].pinned;
    for (const auto& [tensor, indices] : moves) {
      const int part = schedule_.number_of(tensor);
      if (!is_movable(part) || stage(part).from_constants) return false;
      // Reading through a reshape costs divisions, and writing through one costs nothing.
      worth_it |= comes_from_reduction(part) &&
                  !std::all_of(indices.begin(), indices.end(), [](const Expr& i) { return i->op == Op::var; });
    }
    if (moves.empty() || !worth_it || state.memory || is_long_skip(index)) return false;
    for (const auto& [tensor, indices] : moves) nodes_[schedule_.number_of(tensor)].pinned = true;
    roles_[index] = Role::in_place;
    return true;
  }

  // In place, all of a U-Net's concatenation would take memory from the moment that its skip connection is written.
  // Its one reader can as well choose between the two parts.
  bool is_long_skip(int index) const {
    const Node& node = nodes_[index];
    if (node.pinned || node.producers.size() != 2 || node.readers.size() != 1) return false;
    const auto [early, late] =
        std::minmax(nodes_[node.producers[0]].reductions_before, nodes_[node.producers[1]].reductions_before);
    return late - early > max_skipped_reductions;
  }

  // Softmax and the norms: reductions over each row of `root`, and the elementwise stages between them.
  void try_rows(int root) {
    const std::vector<Axis> axes = varying(stage(root).axes);
    for (size_t outer = axes.size(); outer-- > 0 && !nodes_[root].carries;) {
      if (points({axes.begin() + static_cast<int>(outer), axes.end()}) > max_row) return;
      const std::vector<int> members = row_members(root, outer);
      if (members.empty()) continue;
      for (int member : members) {
        roles_[member] = stage(member).body->has_reduce ? Role::row_total : Role::inlined;
        nodes_[member].decided = true;
      }
      return;
    }
  }

  std::vector<int> row_members(int root, size_t outer) const {
    const Extents whole = lengths_of(varying(stage(root).axes));
    const Extents rows(whole.begin(), whole.begin() + static_cast<int>(outer));
    std::vector<int> members{root};
    const auto is_member = [&](int index) { return std::find(members.begin(), members.end(), index) != members.end(); };
    const auto joins = [&](int index) {
      if (is_member(index) || !is_movable(index) || nodes_[index].decided) return false;
      const StageState& state = stage(index);
      const Extents shape = lengths_of(varying(state.axes));
      if (shape != rows && (shape != whole || nodes_[index].carries)) return false;
      if (state.body->has_reduce &&
          (state.reduced.empty() || !(count_of(state.reduced) * count_of(state.axes)).is(count_of(stage(root).axes))))
        return false;
      return std::all_of(nodes_[index].readers.begin(), nodes_[index].readers.end(), [&](int reader) {
        const std::vector<Axis> own = varying(stage(reader).axes);
        return is_member(reader) &&
               reads_at(stage(reader).body, state.tensor, {own.begin(), own.begin() + static_cast<int>(outer)});
      });
    };
    for (size_t i = 0; i < members.size() && members.size() < max_fused_stages / 3; ++i) {
      for (int producer : nodes_[members[i]].producers) {
        if (joins(producer)) members.push_back(producer);
      }
    }
    // What comes before the first reduction is left to the other rules.
    while (members.size() > 1 && !stage(members.back()).body->has_reduce) members.pop_back();
    members.erase(members.begin());
    // A stage that has taken over a reduction outside the set would be inlined without it.
    for (int member : members) {
      for (int producer : nodes_[member].producers) {
        if (nodes_[producer].absorbed && !is_member(producer)) return {};
      }
    }
    return members;
  }

  // A tensor between kernels comes with its offset in the arena.
  int arguments_for(int index) const {
    const Tensor& tensor = schedule_.tensors[index];
    const bool in_arena =
        is_carried(tensor) || (is_stage(tensor) && !stage(index).is_output && !stage(index).is_folded());
    return argument_count(in_arena ? Parameter::Kind::arena : Parameter::Kind::buffer);
  }

  void measure(int index) {
    Node& node = nodes_[index];
    node.fused_stages = 1;
    node.fused_loads = node.nested_folds = node.arguments = 0;
    node.computed_lengths = computed_lengths_of(stage(index).tensor);
    for (int producer : node.producers) {
      const int sites = load_sites(stage(index).body, schedule_.tensors[producer]);
      const bool merged = roles_[producer] == Role::inlined || roles_[producer] == Role::row_total;
      const Node& source = nodes_[producer];
      node.fused_stages += merged ? source.fused_stages : 0;
      node.fused_loads += sites * (merged ? source.fused_loads : 1);
      node.nested_folds = std::max(node.nested_folds, merged ? source.nested_folds : 0);
      node.arguments += merged ? source.arguments : arguments_for(producer);
      if (merged) node.computed_lengths.insert(source.computed_lengths.begin(), source.computed_lengths.end());
    }
    node.nested_folds += index_folds(stage(index).body);
  }

  // The inlined producer with the greatest `size`, if that is at least `least`. Otherwise -1.
  int largest_producer(int index, int Node::* size, int least) const {
    int largest = -1;
    for (int producer : nodes_[index].producers) {
      if (roles_[producer] != Role::inlined || nodes_[producer].decided || nodes_[producer].*size < least) continue;
      if (largest < 0 || nodes_[producer].*size > nodes_[largest].*size) largest = producer;
    }
    return largest;
  }

  // Keeps each kernel within the target's arguments, and its expression within reason.
  void limit_size(int index) {
    const Node& node = nodes_[index];
    const int others = arguments_for(index) + static_cast<int>(schedule_.pipeline.params().size()) + status_arguments_ +
                       length_arguments_ + node.steps;
    while (true) {
      measure(index);
      const int lengths = static_cast<int>(node.computed_lengths.size()) * argument_count(Parameter::Kind::arena);
      int split = -1;
      if (node.fused_stages > max_fused_stages || node.arguments + lengths + others > target_.max_arguments)
        split = largest_producer(index, &Node::fused_stages, 1);
      if (split < 0 && node.fused_loads > max_fused_loads) split = largest_producer(index, &Node::fused_loads, 2);
      if (split < 0 && node.nested_folds > max_nested_folds)
        split = largest_producer(index, &Node::nested_folds, max_nested_folds + 1 - index_folds(stage(index).body));
      if (split < 0) return;
      roles_[split] = Role::root;
    }
  }

  const ScheduleState& schedule_;
  int status_arguments_ =
      std::ranges::any_of(schedule_.pipeline.stages(), [](const Tensor& stage) { return stage->body->has_check; })
          ? arguments_for_checks
          : 0;
  int length_arguments_ = arguments_for_lengths(schedule_.pipeline);
  const Target& target_;
  std::vector<Role> roles_;
  std::vector<Node> nodes_;
  std::vector<int> order_;
};

}  // namespace

std::vector<Role> assign_roles(const ScheduleState& schedule, const Target& target) {
  return RoleAssigner(schedule, target).run();
}

Expr without_markers(const Expr& e) {
  return rewrite(e, [](const Expr& node) { return node->op == Op::inlined ? node->args[0] : node; });
}

std::vector<Axis> varying(const std::vector<Axis>& axes) {
  std::vector<Axis> result;
  std::copy_if(axes.begin(), axes.end(), std::back_inserter(result),
               [](const Axis& axis) { return axis.extent() > 1; });
  return result;
}

}  // namespace weft::autoscheduler
