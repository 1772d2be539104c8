// Skips the iterations that lie wholly past a run-time length.

#include "schedules/lengths.h"

#include <algorithm>
#include <optional>

#include "codegen/passes/passes.h"
#include "dsl/simplify.h"

namespace weft::ir {
namespace {

/// The conditions without which one iteration of a loop changes nothing that outlives it.
class Needs {
 public:
  explicit Needs(const Block& body) {
    visit(body, [&](const Stmt& stmt) {
      if (stmt->kind == StmtKind::produce) own_.push_back(stmt->buffer);
    });
    walk(body, {}, {});
  }

  std::vector<Expr> terms() const { return terms_.value_or(std::vector<Expr>{}); }

 private:
  void walk(const Block& block, const std::vector<Axis>& loops, const std::vector<Expr>& guards) {
    for (const Stmt& stmt : block) {
      std::vector<Axis> inner_loops = loops;
      std::vector<Expr> inner_guards = guards;
      if (stmt->kind == StmtKind::loop) inner_loops.push_back(stmt->vars[0]);
      for (const Expr& term : stmt->kind == StmtKind::guard ? conjuncts(stmt->value) : std::vector<Expr>{}) {
        if (const Expr first = in_first_iteration(term, loops); first.defined()) inner_guards.push_back(first);
      }
      // The threads of a group, or of a wave, run these together whatever their own conditions.
      const bool is_shared = stmt->kind == StmtKind::barrier || stmt->kind == StmtKind::instruction ||
                             (stmt->kind == StmtKind::store && stmt->value->op == Op::matrix);
      if (is_shared) terms_.emplace();
      if (stmt->kind == StmtKind::store && std::ranges::count(own_, stmt->buffer) == 0) require(guards);
      walk(stmt->body, inner_loops, inner_guards);
    }
  }

  // Undefined unless the term is a bound by a length, which can only get harder to meet as `loops` go on.
  static Expr in_first_iteration(const Expr& term, const std::vector<Axis>& loops) {
    if (term->op != Op::lt || term->has_load || !is_signed(term->args[0].type()) || !uses_param(term->args[1]))
      return {};
    Substitution firsts;
    for (const Axis& loop : loops) {
      if (stride_along(term->args[0], loop).value_or(-1) < 0 || uses(term->args[1], loop)) return {};
      firsts[loop.node().get()] = make_int(i32, 0);
    }
    return simplify(substitute(term, firsts));
  }

  void require(const std::vector<Expr>& guards) {
    if (!terms_) terms_ = guards;
    std::erase_if(*terms_, [&](const Expr& term) {
      return std::ranges::none_of(guards, [&](const Expr& guard) { return equal(guard, term); });
    });
  }

  std::vector<Tensor> own_;
  std::optional<std::vector<Expr>> terms_;
};

}  // namespace

Block skip_past_lengths(const Block& body) {
  Block result;
  for (const Stmt& stmt : body) {
    const bool is_serial = stmt->kind == StmtKind::loop && stmt->loop_kind == LoopKind::serial;
    const auto runs_ahead = [](const Stmt& inner) { return inner->prefetch > 0 || inner->overlap > 0; };
    std::vector<Expr> terms;
    if (is_serial && std::ranges::none_of(stmt->body, runs_ahead)) terms = Needs(stmt->body).terms();
    std::erase_if(terms, [&](const Expr& term) { return !uses(term, stmt->vars[0]); });
    if (terms.empty()) {
      result.push_back(with_body(stmt, skip_past_lengths(stmt->body)));
      continue;
    }
    const auto known = [&](const Expr& e) {
      return std::ranges::any_of(terms, [&](const Expr& term) { return equal(term, e); }) ? make_int(boolean, 1)
                                                                                          : Expr();
    };
    const Block inner =
        substitute_and_simplify(rewrite_exprs(stmt->body, [&](const Expr& e) { return replace(e, known); }), {});
    result.push_back(with_body(stmt, guarded(all_of(terms), skip_past_lengths(inner))));
  }
  return result;
}

}  // namespace weft::ir
