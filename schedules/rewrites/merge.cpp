// Sums over the same data as one sum with the filters of all. A smaller window is filled out with weights of zero.

#include <algorithm>
#include <functional>
#include <utility>

#include "dsl/extent.h"
#include "dsl/simplify.h"
#include "dsl/traverse.h"
#include "schedules/rewrites/rewrite.h"
#include "schedules/rewrites/weighted_sum.h"

namespace weft::ir {
namespace {

constexpr int64_t max_offsets = 128;

// A sum, and the elementwise stages that follow it.
struct Sibling {
  WeightedSum sum;
  std::vector<std::pair<Tensor, Expr>> chain;  // from the end backwards, each with its read of the one before
  int64_t first = 0;                           // among the merged filters
  Shape offset;                                // of its window in the widest

  int64_t filters() const { return sum.filter_axis().extent(); }

  Expr value_at(std::vector<Expr> index, const Expr& total) const {
    index.back() = index.back() - first;
    Expr value = instantiate(sum.with_total(total), sum.stage->axes, index);
    for (auto link = chain.rbegin(); link != chain.rend(); ++link)
      value = instantiate(replaced(link->first->body, link->second, value), link->first->axes, index);
    return value;
  }
};

bool is_own_element(const Tensor& stage, const Expr& load) {
  const auto is_axis = [](const Expr& index, const Axis& axis) { return equal(simplify(index), simplify(axis)); };
  return load->tensor.extents() == stage.extents() && std::ranges::equal(load->args, stage->axes, is_axis);
}

std::vector<Expr> loads_of_data(const ScheduleState& schedule, const Expr& e) {
  std::vector<Expr> loads = loads_in(e);
  std::erase_if(loads, [&](const Expr& load) {
    return std::ranges::all_of(tensors_read(load), [&](const Tensor& read) { return schedule[read].from_constants; });
  });
  return loads;
}

// Nothing but the sum may read data, or one sibling could depend on another.
std::optional<Sibling> sibling_ending_at(const ScheduleState& schedule, Tensor stage) {
  std::vector<std::pair<Tensor, Expr>> chain;
  while (!stage->body->has_reduce) {
    const std::vector<Expr> loads = loads_of_data(schedule, stage->body);
    if (loads.size() != 1 || !is_stage(loads[0]->tensor) || !is_own_element(stage, loads[0])) return std::nullopt;
    chain.emplace_back(stage, loads[0]);
    stage = loads[0]->tensor;
  }
  const std::optional<WeightedSum> sum = WeightedSum::of(schedule, stage);
  if (!sum || sum->filter + 1 != stage.rank() || loads_of_data(schedule, stage->body).size() != 1 ||
      sum->terms.size() >= max_rank)
    return std::nullopt;
  return Sibling{*sum, chain};
}

// Through any border, so that a window that stays inside the image equals one that needs none.
Expr unpadded(const Expr& load) {
  const Tensor& source = load->tensor;
  const bool pads = is_stage(source) && source->body->op == Op::select && !source->body->args[2]->has_load;
  return pads ? instantiate(source->body, source->axes, load->args) : load;
}

// `simplify` knows only that an axis is below its maximum. This knows that it is below its length.
Expr simplify_within(const Expr& root, const std::vector<Axis>& axes) {
  return simplify(rewrite(simplify(root), [&](const Expr& e) {
    if (e->op != Op::lt && e->op != Op::le) return e;
    if (e->args[0].type() != i32 || e->args[0]->wraps || e->args[1]->wraps) return e;
    for (const Axis& axis : axes) {
      if (axis.length().is_static()) continue;
      const Expr room = as_operand(axis.length(), i64) - make_cast(i64, axis);
      const std::optional<int64_t> excess =
          as_int(simplify(make_cast(i64, e->args[0]) - make_cast(i64, e->args[1]) + room));
      if (excess && *excess <= (e->op == Op::le)) return make_int(boolean, 1);
    }
    return e;
  }));
}

// If not, as when their zero points differ, the merged weights must hold whole factors.
bool weigh_alike(const WeightedSum& a, const WeightedSum& b) {
  return a.weight.type() == b.weight.type() && equal(replaced(a.weight_factor, a.weight, b.weight), b.weight_factor);
}

// Where the terms of `inner` lie among those of `outer`, if they read the very same elements there.
std::optional<Shape> offset_in(const WeightedSum& inner, const WeightedSum& outer) {
  const Extents &shape = inner.stage.extents(), &outer_shape = outer.stage.extents();
  if (inner.terms.size() != outer.terms.size() ||
      !std::equal(shape.begin(), shape.end() - 1, outer_shape.begin(), outer_shape.end() - 1,
                  std::mem_fn(&Extent::is)) ||
      inner.data.type() != outer.data.type() ||
      !equal(replaced(inner.data_factor, inner.data, outer.data), outer.data_factor))
    return std::nullopt;
  Shape places;
  for (size_t k = 0; k < inner.terms.size(); ++k)
    places.push_back(std::max<int64_t>(outer.terms[k].extent() - inner.terms[k].extent() + 1, 0));
  if (element_count(places) > max_offsets) return std::nullopt;
  const Expr wanted = simplify_within(unpadded(inner.data), inner.stage->axes);
  const Expr wide = at_point(unpadded(outer.data), outer.stage->axes, as_exprs(inner.stage->axes));
  for (int64_t place = 0; place < element_count(places); ++place) {
    Shape offset;
    std::vector<Expr> terms;
    for (int64_t rest = place; const Axis& term : inner.terms) {
      const int64_t count = places[offset.size()];
      terms.push_back(term + offset.emplace_back(rest % count));
      rest /= count;
    }
    if (equal(simplify_within(at_point(wide, outer.terms, terms), inner.stage->axes), wanted)) return offset;
  }
  return std::nullopt;
}

// For each sibling's filters, its `value`.
Expr by_filter(const std::vector<Sibling>& siblings, const Axis& f, const std::function<Expr(const Sibling&)>& value) {
  Expr result = value(siblings.back());
  for (auto sibling = siblings.rbegin() + 1; sibling != siblings.rend(); ++sibling)
    result = select(f < sibling->first + sibling->filters(), value(*sibling), result);
  return result;
}

Expr weight_at(const Sibling& sibling, const std::vector<Axis>& terms, const Axis& f) {
  const WeightedSum& sum = sibling.sum;
  std::vector<Expr> own;
  Expr inside = true;
  for (size_t k = 0; k < terms.size(); ++k) {
    own.push_back(terms[k] - sibling.offset[k]);
    inside = inside && own[k] >= 0 && own[k] < sum.terms[k].extent();
  }
  const Expr weight = at_point(at_point(sum.weight, sum.terms, own), {sum.filter_axis()}, {f - sibling.first});
  return select(simplify(inside), weight, sum.zero_weight);
}

// The parts of a concatenation along the last axis.
std::vector<Tensor> parts_of(const Tensor& stage) {
  std::vector<Tensor> parts;
  for (const auto& [part, indices] : moved_stages(stage->axes, stage->body)) {
    if (part.rank() == 0 || part.shape().back() == stage.shape().back()) return {};
    parts.push_back(part);
  }
  return parts;
}

}  // namespace

std::optional<Replacement> merge(const ScheduleState& schedule, const std::vector<Tensor>& stages) {
  const bool is_concatenation = stages.size() == 1;
  std::vector<Sibling> siblings;
  int64_t filters = 0;
  for (const Tensor& end : is_concatenation ? parts_of(stages[0]) : stages) {
    const std::optional<Sibling> sibling = sibling_ending_at(schedule, end);
    if (!sibling || end.type() != stages[0].type()) return std::nullopt;
    siblings.push_back(*sibling);
    siblings.back().first = std::exchange(filters, filters + sibling->filters());
  }
  if (siblings.size() < 2) return std::nullopt;
  if (!std::ranges::all_of(siblings, [&](const Sibling& s) { return weigh_alike(s.sum, siblings[0].sum); })) {
    for (Sibling& sibling : siblings) {
      sibling.sum.weight = sibling.sum.weight_factor;
      sibling.sum.zero_weight = make_int(sibling.sum.weight.type(), 0);
    }
  }
  const WeightedSum widest =
      std::ranges::max(siblings, {}, [](const Sibling& s) { return element_count(extents_of(s.sum.terms)); }).sum;
  for (Sibling& sibling : siblings) {
    const std::optional<Shape> offset = offset_in(sibling.sum, widest);
    if (!offset) return std::nullopt;
    sibling.offset = *offset;
  }

  const auto with_all_filters = [&](std::vector<Axis> axes) {
    axes.back() = make_axis(widest.filter_axis().name(), filters);
    return axes;
  };
  const auto define = [&](const char* suffix, const std::vector<Axis>& axes, const Expr& body) {
    return compute(stages[0].name() + suffix, axes, body, stages[0]->where);
  };
  std::vector<Axis> terms = copies_of(widest.terms), axes = terms;
  axes.push_back(make_axis("f", filters));
  const Tensor weights = define(".merged_weights", axes, by_filter(siblings, axes.back(), [&](const Sibling& sibling) {
                                  return weight_at(sibling, terms, axes.back());
                                }));

  terms = copies_of(widest.terms);
  axes = with_all_filters(copies_of(widest.stage->axes));
  std::vector<Expr> weight_index = as_exprs(terms);
  weight_index.emplace_back(axes.back());
  const Expr data = at_point(at_point(widest.data, widest.terms, as_exprs(terms)), widest.stage->axes, as_exprs(axes));
  const Tensor sums = define(".merged_sum", axes, widest.sum_of(terms, data, make_load(weights, weight_index)));

  axes = is_concatenation ? stages[0]->axes : with_all_filters(copies_of(stages[0]->axes));
  const Expr total = make_load(sums, as_exprs(axes));
  // It stands in for the total, whose index must not move with a sibling's own.
  const Expr unknown = make_var(make_value_var("total", total.type(), range_of(total.type())));
  const Expr finished =
      substitute(by_filter(siblings, axes.back(),
                           [&](const Sibling& sibling) { return sibling.value_at(as_exprs(axes), unknown); }),
                 {{unknown->var.get(), total}});
  if (is_concatenation) return Replacement{.bodies = {finished}, .weights = weights};

  Replacement result{.kernels = {define(".merged", axes, finished)}, .weights = weights};
  for (size_t i = 0; i < stages.size(); ++i) {
    std::vector<Expr> index = as_exprs(stages[i]->axes);
    index.back() = index.back() + siblings[i].first;
    result.bodies.push_back(make_load(result.kernels[0], index));
  }
  return result;
}

}  // namespace weft::ir
