#include "dsl/copies.h"

#include "dsl/traverse.h"

namespace weft::ir {

Tensor Copies::of(const Tensor& original) {
  if (const auto found = copies_.find(original.node()); found != copies_.end()) return found->second;
  if (!stand_in_) return original;
  Tensor stand_in = stand_in_(original);
  set(original, stand_in);
  return stand_in;
}

void Copies::set(const Tensor& original, Tensor copy) { copies_[original.node()] = std::move(copy); }

Tensor Copies::copy(const Tensor& stage, const Expr& body) {
  const Expr redirected = rewrite(body.defined() ? body : stage->body, [&](const Expr& e) {
    return e->op == Op::load ? make_load(of(e->tensor), e->args, e->where) : e;
  });
  Tensor made = compute(stage.name(), stage->axes, redirected, stage->where);
  set(stage, made);
  return made;
}

}  // namespace weft::ir
