#include <algorithm>

#include "codegen/passes/passes.h"
#include "dsl/simplify.h"
#include "dsl/sweeps.h"
#include "schedules/lengths.h"
#include "schedules/lower/tile_product.h"

namespace weft::ir {
namespace {

// A cooperative fill is unrolled up to this many rounds, so that its loads are all in flight together.
constexpr int64_t max_unrolled_rounds = 16;

// A quotient by a length has the range of its numerator, which would call for 64-bit positions. But an index is within
// its dimension wherever the access happens, which caps each such quotient in it. `capped` maps each back.
Expr with_caps(const Expr& index, int64_t extent, ExprMap<Expr>& capped) {
  if (!uses_param(index)) return index;
  const Linear sum = Linear::of(simplify(index));
  Linear result = sum;
  for (const auto& [atom, coefficient] : sum.terms) {
    if (atom->op != Op::div || coefficient < 0 || !uses_param(atom)) continue;
    Linear rest = sum;
    rest.add(atom, -coefficient);
    if (!rest.range().within(INT32_MIN, INT32_MAX)) continue;
    const int64_t most = floor_div(extent - 1 - rest.range().min, coefficient);
    if (most < 0 || most >= atom->range.max / 2) continue;
    result.add(atom, -coefficient);
    result.add(capped.emplace(make(Op::min, {atom, make_int(atom.type(), most)}), atom).first->first, coefficient);
  }
  return result.range().max < sum.range().max ? result.expr() : index;
}

// Variables in place of the parts of indices that read data. Simplifying a position copies its operands, and each step
// of a search would otherwise multiply the steps before it.
class DataTerms {
 public:
  Expr hide(const Expr& index) {
    return replace(index, [&](const Expr& e) {
      if (!e->has_load) return e;
      if (is_arithmetic(e)) return Expr();
      Expr& variable = variables_[e];
      if (!variable.defined()) variable = make_var(make_value_var("data", e.type(), e->range));
      values_[variable->var.get()] = e;
      return variable;
    });
  }
  Expr restore(const Expr& position) const { return substitute(position, values_); }

 private:
  static bool is_arithmetic(const Expr& e) {
    if (e->op == Op::cast) return e->args[0].type() == i32 || e->args[0].type() == i64;
    return e->op == Op::add || e->op == Op::sub || e->op == Op::mul || e->op == Op::neg || e->op == Op::div ||
           e->op == Op::mod;
  }

  ExprMap<Expr> variables_;
  Substitution values_;
};

// Back ends are left only the combining that must be atomic.
Expr stored_value(const StmtNode& store) {
  const Expr& value = store.value;
  if (value->op != Op::combine) return value;
  if (combiner_of(value) == Combine::unique) return value->args[0];
  if (is_shared(value)) return value;
  return make(operation_of(combiner_of(value)), {make_load(store.buffer, store.indices), value->args[0]});
}

class Flattener {
 public:
  explicit Flattener(FlatKernel& flat) : flat_(flat) {
    Extents launched;
    for (const Axis& loop : flat.kernel.groups)
      launched.push_back(is_known_to_host(loop.length()) ? loop.length() : loop.extent());
    define_digits(flat.kernel.groups, launched, flat.group);
    define_digits(flat.kernel.threads, lengths_of(flat.kernel.threads), flat.thread);
  }

  Block run() {
    std::vector<Expr> has_work;
    for (const Axis& loop : flat_.kernel.groups) {
      if (!is_known_to_host(loop.length())) has_work.push_back(expand(is_below(loop, loop.length())));
    }
    return guarded(all_of(has_work), run(flat_.kernel.body));
  }

 private:
  Block run(const Block& block) {
    Block result;
    for (const Stmt& stmt : block) {
      switch (stmt->kind) {
        case StmtKind::bind:
        case StmtKind::let:
          define(*stmt, definitions_);
          if (stmt->kind == StmtKind::bind) cap_first_digit(stmt->vars, lengths_of(stmt->vars));
          for (const Axis& var : stmt->vars) settle(var);
          break;
        case StmtKind::spread: append(result, share_out(*stmt)); break;
        case StmtKind::guard:
          if (const Expr condition = expand(stmt->value); as_int(condition) != 0)
            append(result, guarded(condition, run(stmt->body)));
          break;
        case StmtKind::store:
          result.push_back(make_store(stmt->buffer, expand(make_load(stmt->buffer, stmt->indices))->args,
                                      expand(stored_value(*stmt)), stmt->stage));
          break;
        case StmtKind::instruction:
          append(result, rewrite_exprs({stmt}, [&](const Expr& e) { return expand(e); }));
          break;
        default: append(result, with_loop_body(stmt, run(stmt->body)));
      }
    }
    return result;
  }

  // Later passes take a loop of one iteration for its body.
  static Block with_loop_body(const Stmt& stmt, Block body) {
    if (!may_not_run(*stmt) || stmt->vars[0].extent() > 1) return {with_body(stmt, std::move(body))};
    const Axis& var = stmt->vars[0];
    return guarded(is_below(make_int(i32, 0), var.length()),
                   {make_loop(make_axis(var.name(), 1), stmt->loop_kind, std::move(body))});
  }

  // Its range is otherwise that of the whole number. It passes the cap only where the number's guard fails.
  void cap_first_digit(const std::vector<Axis>& vars, const Extents& radices) {
    if (vars.size() < 2 || Extents(radices.begin() + 1, radices.end()).is_static()) return;
    Expr& digit = definitions_.at(vars[0].node().get());
    const Expr quotient = simplify(digit);
    if (quotient->range.max / 2 <= vars[0].extent()) return;
    digit = make(Op::min, {quotient, make_int(quotient.type(), vars[0].extent())});
    quotients_.emplace(digit, quotient);
  }

  void settle(const Axis& var) {
    Expr& value = definitions_.at(var.node().get());
    value = simplify(value);
    flat_.names.emplace(value, var.name());
  }

  void define_digits(const std::vector<Axis>& vars, const Extents& lengths, const Expr& number) {
    std::vector<Axis> varying;
    Extents radices;
    for (size_t i = 0; i < vars.size(); ++i) {
      definitions_[vars[i].node().get()] = make_int(i32, 0);
      if (vars[i].extent() <= 1) continue;
      varying.push_back(vars[i]);
      radices.push_back(lengths[i]);
    }
    const std::vector<Expr> digits = digits_of(number, radices);
    for (size_t i = 0; i < varying.size(); ++i) definitions_[varying[i].node().get()] = digits[i];
    cap_first_digit(varying, radices);
    for (const Axis& var : varying) settle(var);
  }

  Block share_out(const StmtNode& spread) {
    const Extent points = product_of(lengths_of(spread.vars));
    const Extent rounds = split_length(points, flat_.thread.extent());
    const LoopKind kind = rounds.max() <= max_unrolled_rounds ? LoopKind::unrolled : LoopKind::serial;
    const Axis round = make_loop_axis("round", kind == LoopKind::serial ? rounds : rounds.max());
    const Expr point = flat_index({round, flat_.thread}, {round.extent(), flat_.thread.extent()});
    define_digits(spread.vars, lengths_of(spread.vars), point);
    return {make_loop(round, kind, guarded(simplify(is_below(point, points)), run(spread.body)))};
  }

  std::vector<Expr> position(const Tensor& tensor, const std::vector<Expr>& indices) const {
    const KernelBuffer& buffer = flat_.kernel.buffer(tensor);
    Substitution values;
    ExprMap<Expr> capped = quotients_;
    DataTerms data;
    for (size_t d = 0; d < indices.size(); ++d)
      values[buffer.dims[d].node().get()] = with_caps(data.hide(indices[d]), tensor->shape[d], capped);
    const auto at_indices = [&](const Expr& formula) {
      const Expr place = substitute(formula, values);
      return data.restore(tensor->extents.is_static() ? place : join_at_lengths(place, tensor->extents, capped));
    };
    if (buffer.swizzle > 0) return {at_indices(swizzled(buffer, buffer.position))};
    if (buffer.memory != Memory::image) return {at_indices(buffer.position)};
    // Divided first, as the indices are within their dimensions but do not always show it.
    return {at_indices(simplify(buffer.position % buffer.row)), at_indices(simplify(buffer.position / buffer.row))};
  }

  Expr expand(const Expr& e) const {
    return simplify(rewrite(substitute(e, definitions_), [&](const Expr& node) {
      if (node->op == Op::load) return with_args(node, position(node->tensor, node->args));
      const bool orders = is_comparison(node->op) || node->op == Op::min || node->op == Op::max;
      if (!orders || node->args[0].type() != boolean) return node;
      // Back ends hold booleans as masks, which have no order.
      return make_cast(boolean, make(node->op, {make_cast(i32, node->args[0]), make_cast(i32, node->args[1])}));
    }));
  }

  FlatKernel& flat_;
  Substitution definitions_;
  ExprMap<Expr> quotients_;  // for each capped digit
};

}  // namespace

FlatKernel flatten(const Kernel& kernel) {
  FlatKernel flat{kernel, make_loop_axis("group", kernel.launched_groups()),
                  make_axis("thread", kernel.thread_count())};
  flat.kernel.body = Flattener(flat).run();
  if (!kernel.params().empty()) flat.kernel.body = skip_past_lengths(flat.kernel.body);
  return flat;
}

Block tidy(const Block& body) {
  return rewrite(body, [](const Stmt& stmt) -> Block {
    if (stmt->kind != StmtKind::loop && stmt->kind != StmtKind::guard) return {stmt};
    if (stmt->body.empty()) return {};
    if (stmt->kind == StmtKind::guard) return {stmt};
    if (stmt->vars[0].extent() == 1) return stmt->body;
    const Stmt& only = stmt->body[0];
    if (stmt->body.size() > 1 || only->kind != StmtKind::guard || only->value->has_load) return {stmt};
    std::vector<Expr> varying;
    std::vector<Expr> fixed;
    for (const Expr& term : conjuncts(only->value)) (uses(term, stmt->vars[0]) ? varying : fixed).push_back(term);
    return guarded(all_of(fixed), {with_body(stmt, guarded(all_of(varying), only->body))});
  });
}

Block substitute_and_simplify(const Block& body, const Substitution& values) {
  const Block simplified = rewrite_exprs(body, [&](const Expr& e) { return simplify(substitute(e, values)); });
  return rewrite(simplified, [](const Stmt& stmt) -> Block {
    if (stmt->kind != StmtKind::guard) return {stmt};
    return as_int(stmt->value) == 0 ? Block{} : guarded(stmt->value, stmt->body);
  });
}

FlatKernel prepare_for_emission(const Kernel& kernel, const Target& target, const PassObserver& observer) {
  const Kernel gathered = gather_texels(kernel);
  passed(observer, "gather_texels", gathered);
  FlatKernel flat = flatten(gathered);
  passed(observer, "flatten", flat.kernel);
  flat.kernel.body = pipeline_streams(flat.kernel.body, target.has_intrinsic("ptx.cp_async"));
  passed(observer, "pipeline_streams", flat.kernel);
  pipeline_prefetches(flat.kernel);
  passed(observer, "pipeline_prefetches", flat.kernel);
  scale_runs_once(flat.kernel);
  passed(observer, "scale_runs_once", flat.kernel);
  if (target.lean_loops) {
    flat.kernel.body = split_divided_loops(flat.kernel.body);
    passed(observer, "split_divided_loops", flat.kernel);
  }
  transpose_in_registers(flat.kernel);
  passed(observer, "transpose_in_registers", flat.kernel);
  flat.kernel.body = vectorize_loops(flat.kernel.body);
  passed(observer, "vectorize_loops", flat.kernel);
  flat.kernel.body = tidy(flat.kernel.body);
  passed(observer, "tidy", flat.kernel);
  flat.kernel.body = drop_idle_roundings(flat.kernel.body);
  passed(observer, "drop_idle_roundings", flat.kernel);
  return flat;
}

}  // namespace weft::ir
