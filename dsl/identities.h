#pragma once

// A schedule starts each thread, lane and block of a reduction from its identities. An associative and commutative
// combiner then gives one result under all of them exactly if the identities, combined with themselves, are unchanged.

#include "dsl/ir.h"

namespace weft::ir {

/// Whether `combine` gives `identities` back from two copies of them.
bool are_idempotent(const std::vector<Expr>& identities, const Combiner& combine);
/// With each infinity replaced by the nearest finite value.
std::vector<Expr> made_finite(std::vector<Expr> identities);
/// Throws unless the reduction's identities are idempotent.
void check_identities(const Reduction& reduction, const Location& where);

}  // namespace weft::ir
