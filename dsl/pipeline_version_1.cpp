#include "dsl/pipeline_version_1.h"

#include <algorithm>

#include "dsl/identities.h"

namespace weft::ir {

std::vector<Expr> version_1_reduction(const std::vector<Axis>& axes, const std::vector<Expr>& values,
                                      const std::vector<Expr>& starts, const Combiner& combine) {
  const bool well_formed = std::ranges::equal(values, starts, [](const Expr& value, const Expr& start) {
    return start->op == Op::constant && start.type() == value.type();
  });
  if (!well_formed || axes.empty() || are_idempotent(starts, combine) ||
      combine(starts, starts).size() != starts.size())
    return reduce(axes, values, starts, combine);
  if (are_idempotent(made_finite(starts), combine)) return reduce(axes, values, made_finite(starts), combine);

  // One more value says whether a partial result holds any term.
  const auto with_flag = [](std::vector<Expr> tuple, const Expr& flag) {
    tuple.push_back(flag);
    return tuple;
  };
  const auto skipping_empty = [&](const std::vector<Expr>& a, const std::vector<Expr>& b) {
    std::vector<Expr> merged = combine({a.begin(), a.end() - 1}, {b.begin(), b.end() - 1});
    for (size_t i = 0; i < merged.size(); ++i)
      merged[i] = select(a.back() == 0, b[i], select(b.back() == 0, a[i], merged[i]));
    return with_flag(merged, a.back() | b.back());
  };
  const std::vector<Expr> totals = reduce(axes, with_flag(values, 1), with_flag(starts, 0), skipping_empty);
  return combine(starts, {totals.begin(), totals.end() - 1});
}

}  // namespace weft::ir
