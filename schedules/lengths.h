#pragma once

// Axes and index arithmetic whose extents may be known only at run time.

#include <cstdint>
#include <string>
#include <vector>

#include "dsl/extent.h"

namespace weft::ir {

/// As `make_axis`, with a length.
Axis make_loop_axis(std::string name, const Extent& length, bool wide = false);
inline bool is_static(const Axis& axis) { return !axis.node()->length; }
inline bool is_computed(const Var& length) { return length->source.defined(); }
/// Whether the host knows `extent` before the run.
bool is_known_to_host(const Extent& extent);
/// Whether `e` uses a param or a length.
bool uses_param(const Expr& e);
/// Whether it has no element at any lengths.
bool is_empty(const Tensor& tensor);

/// The length of the outer loop of a split.
Extent split_length(const Extent& whole, std::int64_t factor);
/// `index < length`.
Expr is_below(const Expr& index, const Extent& length);

/// As `flat_index` and `unflatten`, and the same expressions where the extents are static.
Expr flat_position(const std::vector<Expr>& indices, const Extents& extents);
std::vector<Expr> digits_of(const Expr& position, const Extents& extents);

/// `position` as a sum of products, in which digits that were cut apart at a length are joined again. It is the same
/// value wherever none of `filled` is zero, and each key of `quotients` equals the quotient that it maps to.
Expr join_at_lengths(const Expr& position, const Extents& filled, const ExprMap<Expr>& quotients = {});

}  // namespace weft::ir
