#pragma once

// The search for counterexamples. This is the only part of Weft that calls isl.

#include <optional>

#include "schedules/verify/formula.h"

namespace weft::ir::proof {

/// Thrown when a question has no answer within the budget, or cannot be put in linear terms.
struct Undecided {};

/// A point that satisfies `facts` and `goal`, if there is one. Each call of isl may take `operations` steps.
std::optional<Point> find_point(const Unknowns& unknowns, const Formula& facts, const Formula& goal, long operations);

/// A point that satisfies `facts`, at which no choice of the existential unknowns satisfies any of `witnesses`.
std::optional<Point> find_point_without_witness(const Unknowns& unknowns, const Formula& facts,
                                                const std::vector<Formula>& witnesses, long operations);

}  // namespace weft::ir::proof
