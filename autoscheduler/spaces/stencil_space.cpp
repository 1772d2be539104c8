#include "autoscheduler/spaces/stencil_space.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "autoscheduler/partition/fusion.h"
#include "dsl/simplify.h"
#include "schedules/lower/folds.h"

namespace weft::autoscheduler {

using namespace ir;

namespace {

constexpr double max_unrolled_terms = 100;
constexpr int64_t least_steps = 5;
// No plan goes past these. The proof of a read takes twice as long for each fold that is nested in another.
constexpr double max_loads = 160;
constexpr int max_nested_folds = 4;
constexpr double max_growth = 4;  // over the cheapest plan

int nested_folds(const Expr& body) {
  int most = 0;
  ExprMap<bool> seen;
  visit(body, [&](const Expr& e) {
    for (Expr index : e->op == Op::load ? e->args : std::vector<Expr>{}) {
      if (!seen.emplace(index, true).second) continue;
      int folds = 0;
      for (; const std::optional<Fold> fold = first_fold(index); ++folds) index = with_side(index, *fold, fold->inside);
      most = std::max(most, folds);
    }
    return e->has_load;
  });
  return most;
}

Expr body_of(const Structure& structure, const Tensor& stage) {
  return without_markers(structure.schedule.state()[stage].body);
}

Loops find_steps(const Task& task, const Structure& structure) {
  Loops steps;
  visit(body_of(structure, structure.output), [&](const Expr& e) {
    if (e->op != Op::load || !task.is(Trait::held, e->tensor)) return e->has_load;
    for (const Axis& axis : structure.reduced) {
      const auto is_axis = [&](const Expr& index) { return simplify(index)->var == axis.node(); };
      if (!contains(steps, axis) && std::ranges::any_of(e->args, is_axis)) steps.push_back(axis);
    }
    return true;
  });
  return points(steps) >= least_steps ? steps : Loops{};
}

// A stage that is stored, with what is inlined in it.
struct Draft {
  Expr body;
  StencilStage stage;
};

Expr with_inlined(const Expr& body, const Draft& producer) {
  const Tensor& source = producer.stage.tensor;
  return simplify(rewrite(body, [&](const Expr& e) {
    return e->op == Op::load && e->tensor == source ? instantiate(producer.body, source.axes(), e->args) : e;
  }));
}

}  // namespace

StencilChain::StencilChain(const Task& task, const Structure& structure, const Target& target, const Prices& prices)
    : axes(structure.axes),
      height(axes.row ? real(task.typical(*axes.row)) : 1),
      width(real(task.typical(*axes.column))),
      images(real(task.typical(axes.outer))),
      task_(task),
      structure_(structure),
      steps_(find_steps(task, structure)),
      reaches_(structure.output, structure.axes + steps_) {
  const std::vector<Tensor> held = task.all(Trait::held);
  for (auto stage = held.rbegin(); stage != held.rend(); ++stage)
    reaches_.add_reads(*stage, body_of(structure, *stage));
  find_plans(target, prices);
}

bool StencilChain::is_step(const Tensor& stage, int dimension) const {
  const std::optional<Axis>& followed = reaches_.of(stage)[dimension].axis;
  return followed && contains(steps_, *followed);
}

// A stage's rows and columns are those that follow the output's, in whatever order it has them.
ImageAxes StencilChain::axes_of(const Tensor& stage) const {
  Loops stepping, others;
  for (int d = 0; d < stage.rank(); ++d) (is_step(stage, d) ? stepping : others).push_back(stage.axes()[d]);
  ImageAxes own(others);
  const auto take = [&](const std::optional<Axis>& followed, std::optional<Axis>& part) {
    const Reach* reach = reaches_.along(stage, followed);
    if (reach == nullptr || !part) return;
    const Axis& follower = stage.axes()[reach - reaches_.of(stage).data()];
    if (own.row && same(*own.row, follower)) std::swap(*own.row, *part);
    if (const int place = index_of(own.outer, follower); place >= 0) std::swap(own.outer[place], *part);
  };
  take(axes.column, own.column);
  take(axes.row, own.row);
  own.outer = stepping + own.outer;
  return own;
}

Expr StencilChain::reading_tiles(const Expr& body) const {
  std::map<const TensorNode*, Tensor> tiles;
  return rewrite(body, [&](const Expr& e) {
    if (e->op != Op::load || !task_.is(Trait::held, e->tensor)) return e;
    std::vector<Expr> indices;
    Shape shape;
    for (int d = 0; d < e->tensor.rank(); ++d) {
      const auto place = is_step(e->tensor, d) ? 0 : std::ssize(indices);
      indices.insert(indices.begin() + place, e->args[d]);
      shape.insert(shape.begin() + place, e->tensor.shape()[d]);
    }
    return make_load(tiles.try_emplace(e->tensor.node(), make_buffer("tile", e.type(), shape)).first->second, indices);
  });
}

void StencilChain::find_plans(const Target& target, const Prices& prices) {
  const auto draft_of = [&](const Tensor& stage, const Expr& body) {
    return Draft{body,
                 {stage, axes_of(stage), steps_.empty() ? body : reading_tiles(body),
                  stage == structure_.output ? steps_ : Loops{}, target.is_cpu()}};
  };
  const auto cost_of = [&](const Draft& draft) {
    const StencilCounts& counts = draft.stage.first;
    const double scattered = target.is_cpu() ? counts.shuffled_bytes / 2 + 40 * counts.gathers + 300 * counts.calls
                                             : counts.folds + 2 * counts.gathers + 30 * counts.calls;
    return real(task_.typical(draft.stage.tensor.extents())) *
           (counts.operations + prices.load * counts.loads + scattered + prices.store);
  };
  std::vector<Draft> drafts;
  for (const Tensor& stage : task_.all(Trait::held))
    drafts.push_back(draft_of(stage, simplify(body_of(structure_, stage))));

  // What inlining one stage makes of one reader, for as long as neither changes.
  std::map<std::pair<const ExprNode*, const ExprNode*>, std::optional<Draft>> merged;
  std::vector<Expr> keys;
  const auto merge = [&](const Draft& reader, const Draft& producer) -> const std::optional<Draft>& {
    const auto [entry, fresh] = merged.try_emplace({reader.body.node(), producer.body.node()});
    if (!fresh) return entry->second;
    keys.insert(keys.end(), {reader.body, producer.body});
    const Draft draft = draft_of(reader.stage.tensor, with_inlined(reader.body, producer));
    if (draft.stage.first.loads / draft.stage.terms <= max_loads * real(points(steps_)) &&
        nested_folds(draft.body) <= max_nested_folds)
      entry->second = draft;
    return entry->second;
  };

  std::vector<Tensor> inlined;
  for (double cheapest = INFINITY;;) {
    double cost = 0;
    StencilPlan& plan = plans_.emplace_back(StencilPlan{inlined});
    for (const Draft& draft : drafts) {
      plan.stages.push_back(draft.stage);
      cost += cost_of(draft);
    }
    cheapest = std::min(cheapest, cost);
    std::vector<Draft> best;
    double least = max_growth * cheapest;
    Tensor chosen;
    for (const Draft& producer : drafts) {
      const Tensor& stage = producer.stage.tensor;
      if (stage == structure_.output || producer.body->has_reduce) continue;
      std::vector<Draft> rest;
      double total = 0;
      for (const Draft& reader : drafts) {
        if (&reader == &producer) continue;
        const bool reads = std::ranges::count(tensors_read(reader.body), stage) > 0;
        const std::optional<Draft> next = reads ? merge(reader, producer) : reader;
        total += next ? cost_of(rest.emplace_back(*next)) : INFINITY;
      }
      if (total < least) std::tie(least, best, chosen) = std::tuple(total, std::move(rest), stage);
    }
    if (!chosen.defined()) return;
    drafts = std::move(best);
    inlined.push_back(chosen);
  }
}

std::vector<int> StencilChain::plan_numbers() const {
  std::vector<int> numbers(plans_.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

Schedule StencilChain::start(const StencilPlan& plan) const {
  Schedule schedule = structure_.schedule;
  for (const Tensor& stage : task_.pipeline.stages()) {
    if (std::ranges::count(plan.inlined, stage) > 0) schedule[stage].compute_inline();
  }
  return schedule;
}

bool StencilChain::follows_steps(const Tensor& stage) const {
  return std::ranges::any_of(steps_, [&](const Axis& step) { return reaches_.along(stage, step) != nullptr; });
}

StencilChain::Box StencilChain::box_of(const Tensor& tensor, double rows, double columns) const {
  Box box;
  const std::vector<Reach>& reaches = reaches_.of(tensor);
  for (size_t d = 0; d < reaches.size(); ++d) {
    const Reach& reach = reaches[d];
    const bool is_few = reach.axis && (contains(axes.planes, *reach.axis) || contains(axes.channels, *reach.axis));
    const double taken = reach.follows(axes.row)      ? rows
                         : reach.follows(axes.column) ? columns
                         : is_few                     ? real(reach.axis->extent())
                                                      : 1;
    (reach.follows(axes.row)      ? box.rows
     : reach.follows(axes.column) ? box.columns
                                  : box.others) *= std::min(reach.span(taken), real(tensor.shape()[d]));
  }
  return box;
}

std::pair<Loops, Loops> serial_and_unrolled(const Loops& terms, double copies) {
  auto first = terms.end();
  for (; first != terms.begin() && is_static(Loops{first[-1]}); --first) {
    // The last is unrolled sooner, as the checks for the edges of a row can then be made once for all its taps.
    const double limit = first == terms.end() ? 4 * max_unrolled_terms : max_unrolled_terms;
    if ((copies *= real(first[-1].extent())) > limit || first[-1].extent() > 64) break;
  }
  return {{terms.begin(), first}, {first, terms.end()}};
}

}  // namespace weft::autoscheduler
