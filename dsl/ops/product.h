#pragma once

// What convolutions and matrix products share.

#include "weft/ops.h"

namespace weft::ops {

/// Throws unless `a` and `b` are both integers, or floats of one type.
void require_product(const std::string& name, const Tensor& a, const Tensor& b, const Location& where);
/// `(x - zero_point) * (weight - weight_zero_point)`. Integers of under 32 bits are first cast to `least`.
Expr term(const Expr& x, const Expr& weight, std::int64_t zero_point = 0, Type least = i32,
          std::int64_t weight_zero_point = 0);

}  // namespace weft::ops
