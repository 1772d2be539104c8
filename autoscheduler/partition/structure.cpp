#include "autoscheduler/partition/structure.h"

#include <algorithm>

#include "autoscheduler/partition/fusion.h"
#include "autoscheduler/partition/stencils.h"
#include "dsl/simplify.h"
#include "schedules/digits.h"
#include "schedules/lower/intrinsics.h"
#include "schedules/lower/reductions.h"

namespace weft::autoscheduler {

using namespace ir;

namespace {

double load_count(const Expr& root) {
  double count = 0;
  visit(root, [&](const Expr& e) {
    count += e->op == Op::load && element_count(e->tensor->shape) > 1;
    if (e->op != Op::reduce) return e->has_load;
    count += load_count(e->args[0]) * static_cast<double>(element_count(extents_of(e->reduction->axes)));
    return false;
  });
  return count;
}

Access describe(const Expr& e) {
  const std::vector<Tensor> reads = tensors_read(e);
  const std::vector<Var> vars = free_vars(e);
  const bool constant =
      std::all_of(reads.begin(), reads.end(), is_constant) &&
      std::all_of(vars.begin(), vars.end(), [](const Var& v) { return v->kind == VarNode::Kind::axis && !v->length; });
  return {e, constant, static_cast<int>(size_of(e.type())), std::max(load_count(e), 1.0), operation_count(e)};
}

int reads_in_reduction(const Expr& body, const Tensor& source, const std::vector<Axis>& reduced) {
  ExprMap<bool> reads;
  visit(body, [&](const Expr& e) {
    const auto used = [&](const Axis& axis) { return uses(e, axis); };
    if (e->tensor == source && std::any_of(reduced.begin(), reduced.end(), used)) reads.emplace(e, true);
    return e->tensor != source;
  });
  return static_cast<int>(reads.size());
}

std::optional<Contraction> find_contraction(const Structure& structure, const Expr& body) {
  const std::vector<Axis> spatial = varying(structure.axes);
  if (spatial.empty() || structure.terms() < 2) return std::nullopt;
  const Access* operands[2] = {};
  for (const Access& candidate : structure.accesses) {
    const auto used = [&](const Axis& axis) { return uses(candidate.access, axis); };
    if (std::none_of(structure.reduced.begin(), structure.reduced.end(), used)) continue;
    if (reads_in_reduction(body, candidate.access->tensor, structure.reduced) != 1) continue;
    const Access*& best = operands[used(spatial.back())];
    if (best == nullptr || element_count(candidate.access->tensor->shape) > element_count(best->access->tensor->shape))
      best = &candidate;
  }
  if (operands[0] == nullptr || operands[1] == nullptr) return std::nullopt;
  Contraction contraction{*operands[0], *operands[1]};
  for (const Axis& axis : structure.axes) {
    const bool in_a = uses(contraction.a.access, axis);
    const bool in_b = uses(contraction.b.access, axis);
    (!in_b ? contraction.rows : in_a ? contraction.batch : contraction.columns).push_back(axis);
  }
  // An operand is packed in the order of its loops, and so only if the compiler knows their lengths.
  contraction.a.constant &= is_static(contraction.rows + structure.reduced);
  contraction.b.constant &= is_static(contraction.columns + structure.reduced);
  return contraction;
}

// A space fuses the rows, and the columns. Where the user's loops alternate between them, the outer ones pick a tile.
void keep_tiles(const Loops& axes, Contraction& product) {
  const Loops rows = varying(product.rows);
  Loops tiles;
  for (size_t i = 0; !rows.empty() && static_cast<int>(i) < index_of(axes, rows.back()); ++i) {
    if (contains(product.columns, axes[i])) tiles.assign(axes.begin(), axes.begin() + static_cast<int>(i) + 1);
  }
  const auto is_outer = [&](const Axis& loop) { return contains(tiles, loop); };
  for (Loops* loops : {&product.batch, &product.rows, &product.columns}) std::erase_if(*loops, is_outer);
  product.batch = tiles + product.batch;
}

constexpr int64_t least_group = 4;

// A grouped convolution is a batch of products, once its filters are split into groups. Gives the size of one, or 0.
int64_t size_of_groups(const StageState& stage) {
  int64_t size = 0;
  if (stage.reduced.empty() || stage.axes.empty() || !is_static({stage.axes.back()})) return size;
  const Axis& filters = stage.axes.back();
  const auto divisor_of_filters = [&](const Expr& e) {
    return e->op == Op::div && e->args[0]->var == filters.node() ? as_int(e->args[1]).value_or(0) : 0;
  };
  visit(stage.body, [&](const Expr& e) {
    if (e->op != Op::reduce) return e->has_reduce;
    visit(e->args[0], [&](const Expr& part) {
      size = std::max(size, divisor_of_filters(part));
      return true;
    });
    return false;
  });
  return size >= least_group && size < filters.extent() && filters.extent() % size == 0 ? size : 0;
}

}  // namespace

Loops operator+(Loops a, const Loops& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

int64_t known_factor(const Axis& loop) { return Linear::of(as_operand(loop.length(), i64)).divisor(); }

const Axis& last_varying(const Loops& axes) {
  return *std::find_if(axes.rbegin(), axes.rend(), [](const Axis& axis) { return axis.extent() > 1; });
}

Loops Contraction::batch_of(const Tensor& operand) const {
  Loops loops = batch;
  std::erase_if(loops, [&](const Axis& loop) { return !uses((operand == a.access->tensor ? a : b).access, loop); });
  return loops;
}

bool Access::is_contiguous_along(const Axis& axis) const {
  bool contiguous = true;
  visit(access, [&](const Expr& e) {
    if (e->op != Op::load || !uses(e, axis)) return e->has_load;
    for (const auto& [atom, coefficient] : Linear::of(simplify(flat_index(e->args, e->tensor->shape))).terms) {
      contiguous &= !uses(atom, axis) || (atom->op == Op::var && coefficient == 1);
    }
    return false;
  });
  return contiguous && uses(access, axis);
}

Schedule Structure::merged(const Task& task, const std::vector<Tensor>& kept) {
  Schedule schedule = replay(task.pipeline, task.hints);
  // A reduction with several readers waits until they are one stage, so that they share it.
  std::vector<Tensor> waiting;
  for (const Tensor& stage : task.pipeline.stages()) {
    if (stage == task.pipeline.outputs()[0] || std::ranges::count(kept, stage) > 0 ||
        task.is(Trait::row_total, stage) || task.is(Trait::local, stage) || task.is(Trait::softmax, stage) ||
        (is_stencil_chain(task) && task.is(Trait::held, stage))) {
      continue;
    }
    if (schedule.state()[stage].body->has_reduce && schedule.state().readers_of(stage).size() > 1) {
      waiting.insert(waiting.begin(), stage);
    } else {
      schedule[stage].compute_inline();
    }
  }
  for (const Tensor& stage : waiting) schedule[stage].compute_inline();
  return schedule;
}

Structure::Structure(const Task& task)
    : schedule(merged(task)), output(task.pipeline.outputs()[0]), axes(output->axes) {
  const StageState& stage = schedule.state()[output];
  reduced = stage.reduced;
  Expr body = stage.body;
  const bool stands_alone =
      std::ranges::count(schedule.state().stages, Placement::inlined, &StageState::placement) + 1 ==
      std::ssize(task.pipeline.stages());
  if (!task.hints.empty()) {
    axes.clear();
    reduced.clear();
    for (const Loop& loop : stage.loops) (loop.reduces ? reduced : axes).push_back(loop.axis);
    Substitution digits;
    for (const Axis& axis : stage.axes + stage.reduced) digits[axis.node().get()] = in_loops(stage, axis);
    body = substitute(body, digits);
  } else if (const int64_t size = stands_alone && !is_stencil_chain(task) ? size_of_groups(stage) : 0; size > 0) {
    const Axis filters = axes.back();
    const auto [group, member] = schedule[output].split(filters, size);
    axes.back() = group;
    axes.push_back(member);
    const Expr quotient = filters / size;
    body = substitute(
        replace(body, [&, group = group](const Expr& e) { return equal(e, quotient) ? Expr(group) : Expr(); }),
        {{filters.node().get(), group * size + member}});
  }
  std::vector<Expr> reductions = outer_reductions(body);
  std::erase_if(reductions, [&](const Expr& e) { return !contains(e->reduction->axes, stage.reduced[0]); });
  const std::vector<Expr> terms_read = reduced.empty() ? std::vector{body} : Tuple(reductions).values();
  accumulators = 0;
  for (const Expr& term : terms_read) {
    accumulators += bits_of(term.type()) == 64 ? 2 : 1;
    term_operations += operation_count(term);
    visit(term, [&](const Expr& e) {
      if (e->op != Op::load && e->op != Op::inlined) return e->has_load && e->op != Op::reduce;
      if (std::none_of(accesses.begin(), accesses.end(), [&](const Access& known) { return equal(known.access, e); })) {
        term_operations -= accesses.emplace_back(describe(e)).operations;
      }
      return false;
    });
  }
  term_operations = std::max(term_operations, 1.0);
  if (reduced.empty()) return;
  if (terms_read.size() == 1 && Tuple(reductions).is_sum()) summand = terms_read[0];
  std::vector<Expr> totals;
  for (const Expr& term : terms_read) totals.push_back(make_load(make_buffer("total", term.type(), {}), {}));
  epilogue_operations = operation_count(Tuple(reductions).with_totals(body, totals));
  contraction = find_contraction(*this, body);
  if (contraction && !task.hints.empty()) keep_tiles(axes, *contraction);
}

std::pair<Loops, Loops> axes_across_and_along_rows(const Task& task, const Structure& structure) {
  Loops across;
  Loops along;
  size_t leading = varying(task.all(Trait::row_total)[0].axes()).size();
  for (const Axis& axis : structure.axes) {
    (leading > 0 ? across : along).push_back(axis);
    leading -= leading > 0 && axis.extent() > 1;
  }
  return {across, along};
}

bool Structure::has_new_loops() const { return !schedule.state()[output].relations.empty(); }

bool Structure::is_plain_product() const {
  const Contraction& product = *contraction;
  if (!summand.defined() || accesses.size() != 2 || product.b.access->has_reduce) return false;
  const Expr term = ir::replace(summand, [&](const Expr& e) {
    const bool is_operand = ir::equal(e, product.a.access) || ir::equal(e, product.b.access);
    return is_operand ? ir::make_load(ir::make_buffer("operand", e.type(), {}), {}) : Expr();
  });
  return product.a.element_bytes == product.b.element_bytes &&
         ir::is_product_of_factors(ir::simplify(ir::widen_half(term)));
}

}  // namespace weft::autoscheduler
