#pragma once

// Extents beyond their public arithmetic. A length is a param variable, and an extent a polynomial whose atoms are
// lengths, quotients by constants, minima and maxima.

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>

#include "dsl/ir.h"

namespace weft::ir {

/// `e` as an extent over the mathematical integers, unless it has more than integer params, constants, casts, sums,
/// differences, products, minima, maxima, and quotients and remainders by positive constants.
std::optional<Extent> as_extent(const Expr& e);
/// The length that `extent` is, or null if it is a number or a formula.
Var as_length(const Extent& extent);
/// `extent` as an operand beside values of `type`.
Expr as_operand(const Extent& extent, Type type);

/// `a / b`, if that is a polynomial with no remainder.
std::optional<Extent> exact_quotient(const Extent& a, const Extent& b);
Extent ceil_quotient(const Extent& a, std::int64_t divisor);
/// The number of elements.
Extent product_of(const Extents& extents);
/// Whether `a <= b` is proved for all lengths.
inline bool always_at_most(const Extent& a, const Extent& b) { return (b - a).min() >= 0; }

Extents lengths_of(const std::vector<Axis>& axes);
/// As `shape_text`, or "batch x (past + seq) x 384".
std::string extents_text(const Extents& extents);

using LengthValues = std::unordered_map<const VarNode*, std::int64_t>;
/// Empty if `values` lacks a length that `extent` uses. Each value must be in its length's range.
std::optional<std::int64_t> value_of(const Extent& extent, const LengthValues& values);
/// Throws if `values` lacks a length.
Shape shape_at(const Extents& extents, const LengthValues& values);

/// The length that a run takes from `source`, a scalar i32 stage whose body has a range within 0 to `max`.
Var make_computed_length(std::string name, const Tensor& source, std::int64_t max);

}  // namespace weft::ir
