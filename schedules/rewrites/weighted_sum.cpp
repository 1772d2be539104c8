#include "schedules/rewrites/weighted_sum.h"

#include <algorithm>

#include "dsl/simplify.h"
#include "dsl/traverse.h"
#include "schedules/lengths.h"
#include "schedules/lower/reductions.h"

namespace weft::ir {
namespace {

Expr without_casts(Expr e) {
  while (e->op == Op::cast) e = e->args[0];
  return e;
}

// The load of a factor that only casts it, and perhaps subtracts a constant.
Expr load_of(const Expr& factor) {
  const bool is_centered = factor->op == Op::sub && factor->args[1]->op == Op::constant;
  const Expr inner = without_casts(is_centered ? factor->args[0] : factor);
  return inner->op == Op::load && !inner->has_reduce ? inner : Expr();
}

}  // namespace

std::optional<WeightedSum> WeightedSum::of(const ScheduleState& schedule, const Tensor& stage) {
  std::vector<Expr> reductions;
  visit(stage->body, [&](const Expr& e) {
    if (e->op == Op::reduce) reductions.push_back(e);
    return e->has_reduce;
  });
  if (reductions.size() != 1 || outer_reductions(stage->body).empty() || !Tuple(reductions).is_sum())
    return std::nullopt;
  const Expr& term = reductions[0]->args[0];
  if (term->op != Op::mul) return std::nullopt;
  for (const int side : {1, 0}) {
    const Expr &factor = term->args[1 - side], &centered = term->args[side];
    const Expr data = load_of(factor), weight = load_of(centered);
    if (!data.defined() || !weight.defined() || schedule[data->tensor].from_constants ||
        !schedule[weight->tensor].from_constants || tensors_read(weight).size() != 1)
      continue;
    const std::optional<int64_t> zero_point = centered->op == Op::sub ? as_int(centered->args[1]) : 0;
    const Expr zero = make_int(weight.type(), zero_point.value_or(0));
    if (zero_point != 0 && as_int(simplify(replaced(centered, weight, zero))) != 0) continue;
    const std::vector<Axis>& terms = reductions[0]->reduction->axes;
    std::vector<Var> others = free_vars(weight);
    std::erase_if(others, [&](const Var& var) { return contains(terms, Axis(var)); });
    const int filter = others.size() == 1 ? index_of(stage->axes, Axis(others[0])) : -1;
    if (filter < 0 || uses(data, stage->axes[filter])) continue;
    // New weights are computed when compiling.
    if (!is_static(stage->axes[filter]) || !lengths_of(terms).is_static()) continue;
    return WeightedSum{stage, terms, data, weight, factor, centered, zero, filter};
  }
  return std::nullopt;
}

Expr WeightedSum::sum_of(const std::vector<Axis>& axes, const Expr& other_data, const Expr& other_weight) const {
  const Expr total = sum(axes, replaced(data_factor, data, other_data) * replaced(weight_factor, weight, other_weight));
  return total.type() == f16 ? make_cast(f32, total) : total;
}

Expr WeightedSum::with_total(const Expr& total) const {
  const auto swap_in = [&](const Expr& e) { return e->op == Op::reduce ? total : Expr(); };
  return make_cast(stage.type(), replace(widen_half(stage->body), swap_in));
}

Expr replaced(const Expr& e, const Expr& part, const Expr& by) {
  return replace(e, [&](const Expr& node) { return equal(node, part) ? by : Expr(); });
}

std::vector<Expr> loads_in(const Expr& e) {
  std::vector<Expr> loads;
  visit(e, [&](const Expr& node) {
    const auto is_same = [&](const Expr& load) { return equal(load, node); };
    if (node->op == Op::load && std::ranges::none_of(loads, is_same)) loads.push_back(node);
    return node->has_load && node->op != Op::load;
  });
  return loads;
}

std::vector<Axis> copies_of(const std::vector<Axis>& axes) {
  std::vector<Axis> copies;
  for (const Axis& axis : axes) copies.push_back(make_loop_axis(axis.name(), axis.length()));
  return copies;
}

Expr at_point(const Expr& e, const std::vector<Axis>& axes, const std::vector<Expr>& values) {
  Substitution point;
  for (size_t i = 0; i < axes.size(); ++i) point[axes[i].node().get()] = values[i];
  return substitute(e, point);
}

}  // namespace weft::ir
