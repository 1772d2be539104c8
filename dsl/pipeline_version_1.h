#pragma once

// What version 1 of pipeline JSON could say and the DSL now refuses.

#include "weft/expr.h"

namespace weft::ir {

/// As `reduce`, but it starts once from `starts`, which need not be identities.
std::vector<Expr> version_1_reduction(const std::vector<Axis>& axes, const std::vector<Expr>& values,
                                      const std::vector<Expr>& starts, const Combiner& combine);

}  // namespace weft::ir
