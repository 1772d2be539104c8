#include "dsl/identities.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "dsl/error.h"
#include "dsl/traverse.h"

namespace weft::ir {
namespace {

constexpr double largest_half = 65504;

bool is_same_value(const Expr& first, const Expr& second) {
  // Arithmetic on halves folds only once it is widened.
  const Expr a = widen_half(first), b = widen_half(second);
  if (a->op != Op::constant || b->op != Op::constant) return false;
  if (!is_float(a.type())) return a->value.integer == b->value.integer;
  return a->value.real == b->value.real || (std::isnan(a->value.real) && std::isnan(b->value.real));
}

std::string list_text(const std::vector<Expr>& values) {
  std::vector<std::string> texts(values.size());
  std::ranges::transform(values, texts.begin(), [](const Expr& e) { return to_string(widen_half(e)); });
  return "{" + join(texts) + "}";
}

}  // namespace

bool are_idempotent(const std::vector<Expr>& identities, const Combiner& combine) {
  return std::ranges::equal(identities, combine(identities, identities), is_same_value);
}

std::vector<Expr> made_finite(std::vector<Expr> identities) {
  for (Expr& e : identities) {
    if (is_float(e.type()) && std::isinf(e->value.real))
      e = make_float(e.type(), std::copysign(e.type() == f16 ? largest_half : FLT_MAX, e->value.real));
  }
  return identities;
}

void check_identities(const Reduction& reduction, const Location& where) {
  const Combiner combine = [&](const std::vector<Expr>& a, const std::vector<Expr>& b) {
    Substitution operands;
    for (size_t i = 0; i < a.size(); ++i) {
      operands[reduction.lhs[i].get()] = a[i];
      operands[reduction.rhs[i].get()] = b[i];
    }
    std::vector<Expr> combined = reduction.combined;
    for (Expr& e : combined) e = substitute(e, operands);
    return combined;
  };
  const std::vector<Expr>& identities = reduction.identities;
  if (are_idempotent(identities, combine)) return;
  const std::vector<Expr> finite = made_finite(identities);
  fail("bad-reduction", where,
       fmt::format("{} is not an identity of this combiner: combined with itself, it gives {}", list_text(identities),
                   list_text(combine(identities, identities))),
       {"each thread and lane starts from the identity, so the result would depend on the schedule",
        are_idempotent(finite, combine)
            ? "use a finite identity: " + list_text(finite)
            : "use values that change nothing, such as 0 for a sum, and combine any starting value with the result"});
}

}  // namespace weft::ir
