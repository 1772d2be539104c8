#include "autoscheduler/partition/reads.h"

#include <algorithm>
#include <utility>

#include "dsl/extent.h"
#include "dsl/simplify.h"
#include "dsl/sweeps.h"
#include "dsl/traverse.h"

namespace weft::autoscheduler {

using namespace ir;

namespace {

// How many times one evaluation of `e` loads from `source`.
double loads_in(const Expr& e, const Tensor& source) {
  double count = 0;
  ExprMap<bool> seen;
  visit(e, [&](const Expr& node) {
    if (node->op == Op::load && node->tensor == source) count += seen.emplace(node, true).second;
    if (node->op != Op::reduce) return node->has_load;
    count += loads_in(node->args[0], source) * static_cast<double>(element_count(extents_of(node->reduction->axes)));
    return false;
  });
  return count;
}

// Whether `stage` reads `source` only at its own indices plus one offset, as a concatenation or an update reads a part.
bool reads_as_part(const StageState& stage, const Tensor& source) {
  if (stage.body->op != Op::select || stage.body->has_reduce || source.rank() != std::ssize(stage.axes)) return false;
  ExprMap<bool> sites;
  visit(stage.body, [&](const Expr& e) {
    if (e->op == Op::load && e->tensor == source) sites.emplace(e, true);
    return e->has_load;
  });
  if (sites.size() != 1) return false;
  for (size_t d = 0; d < stage.axes.size(); ++d) {
    Linear offset = Linear::of(sites.begin()->first->args[d]);
    offset.add(stage.axes[d], -1);
    const auto moves = [&](const Axis& axis) { return axis.extent() > 1 && uses(offset.expr(), axis); };
    if (std::ranges::any_of(stage.axes, moves)) return false;
  }
  return true;
}

}  // namespace

double loads_of(const StageState& stage, const Tensor& source) {
  if (reads_as_part(stage, source)) {
    const auto whole = static_cast<double>(std::max<int64_t>(element_count(stage.tensor.shape()), 1));
    return std::min(1.0, static_cast<double>(element_count(source.shape())) / whole);
  }
  if (!stage.body->has_sweep) return loads_in(stage.body, source);
  const auto in_all = [&](std::vector<Expr> parts) {
    return loads_in(finish({.op = Op::lanes, .type = f32, .args = std::move(parts)}), source);
  };
  if (has_scan(stage.body)) {
    Scan scan(stage.body, stage.axes, stage.tensor);
    scan.next.push_back(scan.result);
    return in_all(scan.next) + in_all(scan.initial) / static_cast<double>(scan.axis.extent());
  }
  Scatter scatter(stage.body);
  scatter.targets.insert(scatter.targets.end(), {scatter.value, scatter.when});
  return loads_in(scatter.fill, source) + in_all(scatter.targets) * scatter.updates_per_element();
}

int load_sites(const Expr& e, const Tensor& source) {
  ExprMap<bool> sites;
  visit(e, [&](const Expr& node) {
    if (node->op == Op::load && (!source.defined() || node->tensor == source)) sites.emplace(node, true);
    return node->has_load;
  });
  return static_cast<int>(sites.size());
}

int index_folds(const Expr& body) {
  int count = 0;
  visit(body, [&](const Expr& e) {
    if (e->has_load || !is_integer(e.type())) return true;
    const bool turns = e->op == Op::min || e->op == Op::max || e->op == Op::abs || e->op == Op::select;
    const bool joins = e->op == Op::mul && !as_int(e->args[0]) && !as_int(e->args[1]) && !as_extent(e);
    if (turns || joins) count = std::max(count, 1);
    if (e->op == Op::div && !as_int(e->args[1])) count = 2;
    return true;
  });
  return count;
}

bool always_loads(const Expr& e, const Tensor& source) {
  bool found = false;
  visit(e, [&](const Expr& node) {
    found |=
        node->op == Op::select ? always_loads(node->args[0], source) : node->op == Op::load && node->tensor == source;
    return node->has_load && node->op != Op::select && node->op != Op::reduce;
  });
  return found;
}

bool reads_at(const Expr& body, const Tensor& source, const std::vector<Axis>& axes) {
  bool matches = true;
  visit(body, [&](const Expr& e) {
    if (e->op != Op::load || e->tensor != source) return e->has_load;
    size_t next = 0;
    for (size_t d = 0; d < e->args.size() && next < axes.size(); ++d) {
      if (source->shape[d] == 1) continue;
      matches &= source->extents[d].is(axes[next].length()) && simplify(e->args[d])->var == axes[next].node();
      ++next;
    }
    matches &= next == axes.size();
    return true;
  });
  return matches;
}

}  // namespace weft::autoscheduler
