#include "codegen/passes/passes.h"
#include "dsl/simplify.h"
#include "schedules/lower/tile_product.h"

namespace weft::ir {
namespace {

// A cooperative fill is unrolled up to this many rounds, so that its loads are all in flight together.
constexpr int64_t max_unrolled_rounds = 16;

class Flattener {
 public:
  explicit Flattener(FlatKernel& flat) : flat_(flat) {
    define_digits(flat.kernel.groups, flat.group);
    define_digits(flat.kernel.threads, flat.thread);
  }

  Block run(const Block& block) {
    Block result;
    for (const Stmt& stmt : block) {
      switch (stmt->kind) {
        case StmtKind::bind:
        case StmtKind::let:
          define(*stmt, definitions_);
          for (const Axis& var : stmt->vars) settle(var);
          break;
        case StmtKind::spread: append(result, share_out(*stmt)); break;
        case StmtKind::guard:
          if (const Expr condition = expand(stmt->value); as_int(condition) != 0)
            append(result, guarded(condition, run(stmt->body)));
          break;
        case StmtKind::store:
          result.push_back(make_store(stmt->buffer, expand(make_load(stmt->buffer, stmt->indices))->args,
                                      expand(stmt->value), stmt->stage));
          break;
        case StmtKind::instruction:
          append(result, rewrite_exprs({stmt}, [&](const Expr& e) { return expand(e); }));
          break;
        default: result.push_back(with_body(stmt, run(stmt->body)));
      }
    }
    return result;
  }

 private:
  void settle(const Axis& var) {
    Expr& value = definitions_.at(var.node().get());
    value = simplify(value);
    flat_.names.emplace(value, var.name());
  }

  void define_digits(const std::vector<Axis>& vars, const Expr& number) {
    std::vector<Axis> varying;
    for (const Axis& var : vars) {
      definitions_[var.node().get()] = make_int(i32, 0);
      if (var.extent() > 1) varying.push_back(var);
    }
    const std::vector<Expr> digits = unflatten(number, extents_of(varying));
    for (size_t i = 0; i < varying.size(); ++i) {
      definitions_[varying[i].node().get()] = digits[i];
      settle(varying[i]);
    }
  }

  Block share_out(const StmtNode& spread) {
    const int64_t points = element_count(extents_of(spread.vars));
    const Axis round = make_axis("round", ceil_div(points, flat_.thread.extent()));
    const Expr point = flat_index({round, flat_.thread}, {round.extent(), flat_.thread.extent()});
    define_digits(spread.vars, point);
    const LoopKind kind = round.extent() <= max_unrolled_rounds ? LoopKind::unrolled : LoopKind::serial;
    return {make_loop(round, kind, guarded(simplify(point < points), run(spread.body)))};
  }

  std::vector<Expr> position(const Tensor& tensor, const std::vector<Expr>& indices) const {
    const KernelBuffer& buffer = flat_.kernel.buffer(tensor);
    Substitution values;
    for (size_t d = 0; d < indices.size(); ++d) values[buffer.dims[d].node().get()] = indices[d];
    if (buffer.swizzle > 0) return {substitute(swizzled(buffer, buffer.position), values)};
    if (buffer.memory != Memory::image) return {substitute(buffer.position, values)};
    // Divided first, as the indices are within their dimensions but do not always show it.
    return {substitute(simplify(buffer.position % buffer.row), values),
            substitute(simplify(buffer.position / buffer.row), values)};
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
};

// Moves a condition out of the loops that it does not depend on, and removes the loops that run once or do nothing.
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

}  // namespace

FlatKernel flatten(const Kernel& kernel) {
  FlatKernel flat{kernel, make_axis("group", kernel.group_count()), make_axis("thread", kernel.thread_count())};
  flat.kernel.body = Flattener(flat).run(kernel.body);
  return flat;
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
  flat.kernel.body = vectorize_loops(flat.kernel.body);
  passed(observer, "vectorize_loops", flat.kernel);
  flat.kernel.body = tidy(flat.kernel.body);
  passed(observer, "tidy", flat.kernel);
  flat.kernel.body = drop_idle_roundings(flat.kernel.body);
  passed(observer, "drop_idle_roundings", flat.kernel);
  return flat;
}

}  // namespace weft::ir
