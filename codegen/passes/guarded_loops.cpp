// A loop whose guards pick its first or its last iterations becomes two loops without those guards. That spares the
// tests and the idle iterations. NVIDIA's compiler would cut such a loop too, and can crash when it does.

#include <set>

#include "codegen/passes/passes.h"
#include "dsl/simplify.h"
#include "schedules/lengths.h"

namespace weft::ir {
namespace {

// The first iteration in which a term that depends on `var` alone has changed its value.
std::optional<int64_t> turning_point(const Expr& term, const Axis& var) {
  if ((term->op != Op::lt && term->op != Op::le) || term->has_load || !is_signed(term->args[0].type()))
    return std::nullopt;
  const Linear excess = Linear::of(simplify(term->args[0] - term->args[1]));
  if (excess.terms.size() != 1 || excess.terms[0].atom->var != var.node()) return std::nullopt;
  // The term holds while `slope * var < bound`.
  const int64_t slope = excess.terms[0].coefficient, bound = (term->op == Op::le) - excess.constant;
  const int64_t point = slope > 0 ? ceil_div(bound, slope) : ceil_div(1 - bound, -slope);
  return point > 0 && point < var.extent() ? std::optional(point) : std::nullopt;
}

std::set<int64_t> turning_points(const Stmt& loop) {
  std::set<int64_t> points;
  visit(loop->body, [&](const Stmt& stmt) {
    for (const Expr& term : stmt->kind == StmtKind::guard ? conjuncts(stmt->value) : std::vector<Expr>{}) {
      if (const std::optional<int64_t> point = turning_point(term, loop->vars[0])) points.insert(*point);
    }
  });
  return points;
}

int64_t count_effects(const Block& block) {
  int64_t count = 0;
  visit(block, [&](const Stmt& stmt) { count += stmt->kind != StmtKind::loop && stmt->kind != StmtKind::guard; });
  return count;
}

Block iterations(const Stmt& loop, int64_t first, int64_t end) {
  const Axis var = make_axis(loop->vars[0].name(), end - first);
  const Expr value = var.extent() == 1 ? make_int(i32, first) : var + first;
  return tidy(
      {make_loop(var, LoopKind::serial, substitute_and_simplify(loop->body, {{loop->vars[0].node().get(), value}}))});
}

}  // namespace

Block cut_guarded_loops(const Block& body) {
  return rewrite(body, [](const Stmt& stmt) -> Block {
    if (stmt->kind != StmtKind::loop || stmt->loop_kind != LoopKind::serial) return {stmt};
    const Axis& var = stmt->vars[0];
    if (!is_static(var) || var.node()->type != i32) return {stmt};
    for (const int64_t point : turning_points(stmt)) {
      Block parts = iterations(stmt, 0, point);
      append(parts, iterations(stmt, point, var.extent()));
      if (count_effects(parts) <= count_effects(stmt->body)) return cut_guarded_loops(parts);
    }
    return {stmt};
  });
}

}  // namespace weft::ir
