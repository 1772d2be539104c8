#pragma once

// Walking and rewriting expressions. A node that is shared is handled once.

#include <functional>
#include <unordered_map>
#include <vector>

#include "dsl/ir.h"

namespace weft::ir {

/// Calls `f` on each node, parents first, and goes on into a node's operands if `f` returns true.
void visit(const Expr& e, const std::function<bool(const Expr&)>& f);

/// Rebuilds `e` from the leaves up. `f` sees each node with its operands already rewritten.
Expr rewrite(const Expr& e, const std::function<Expr(const Expr&)>& f);

/// Replaces the outermost nodes for which `f` returns a defined expression.
Expr replace(const Expr& e, const std::function<Expr(const Expr&)>& f);

using Substitution = std::unordered_map<const VarNode*, Expr>;
/// Replaces variables, casting each replacement to its variable's type.
Expr substitute(const Expr& e, const Substitution& values);

bool uses(const Expr& e, const VarNode* var);
inline bool uses(const Expr& e, const Axis& axis) { return uses(e, axis.node().get()); }
/// Whether a reduction inside `e` runs over `axis`.
bool reduces_over(const Expr& e, const Axis& axis);
/// The variables that no reduction inside `e` binds, in order of first use.
std::vector<Var> free_vars(const Expr& e);
/// The tensors that `e` loads, in order of first use.
std::vector<Tensor> tensors_read(const Expr& e);
/// The lengths in the extents of `tensor` and of its reductions, and the computed ones that its body uses as values.
std::vector<Var> lengths_used(const Tensor& tensor);
/// The tensors that `stage` loads, and then the sources of the computed lengths that it uses.
std::vector<Tensor> dependencies(const Tensor& stage);
/// The arithmetic on data that one evaluation of `e` does. A multiply-add counts as two, and index arithmetic as none.
double operation_count(const Expr& e);
/// The terms of a conjunction.
std::vector<Expr> conjuncts(const Expr& condition);

/// `body`, which is in terms of `axes`, as the element at `indices`: rounded as a store would, with fresh reduction
/// axes.
Expr instantiate(const Expr& body, const std::vector<Axis>& axes, const std::vector<Expr>& indices);

/// Spells out what f16 arithmetic means: it is done in f32, and only loads and casts have the type f16.
/// The result is an f32 if `e` is an f16, and has no inlined markers.
Expr widen_half(const Expr& e);

/// `e` with the same value, and nothing that can fail a run.
Expr without_checks(const Expr& e);

/// The stages that `outputs` depend on, each after its `dependencies`.
/// `producers_of`, if given, says what a stage reads in place of its definition.
std::vector<Tensor> stages_in_order(const std::vector<Tensor>& outputs,
                                    const std::function<std::vector<Tensor>(const Tensor&)>& producers_of = {});

}  // namespace weft::ir
