#pragma once

// What the operators and the importers share: axes, broadcasting and small constants. A function in `weft::ops` throws
// `Error` for operands that do not fit together, so an importer may hand it whatever a file says.

#include <functional>
#include <string>
#include <vector>

#include "dsl/error.h"
#include "dsl/extent.h"
#include "dsl/types.h"
#include "weft/ops.h"

namespace weft::ops {

/// Throws the error of an operator that cannot take its operands.
[[noreturn]] void refuse(const std::string& name, const std::string& why, const Location& where = {});

using ir::extents_text;

/// Dimension `axis` of `tensor`. Throws if it is known only at run time.
std::int64_t static_extent(const std::string& name, const Tensor& tensor, int axis, const Location& where = {});
/// The same, for every dimension.
const Shape& static_shape(const std::string& name, const Tensor& tensor, const Location& where = {});

/// Fresh axes: n, y, x, c for four dimensions, and otherwise i0, i1 and so on.
std::vector<Axis> axes_of(const Extents& shape);
/// The stage whose element at an index is `element(index)`.
Tensor generate(const std::string& name, const Extents& shape, const std::function<Expr(std::vector<Expr>)>& element,
                const Location& where = {});
/// `axis` of a tensor of `rank`, counted from the front.
int resolve_axis(const std::string& name, std::int64_t axis, int rank, const Location& where = {});

/// Only a static 1 is stretched: extents that are known at run time must be equal.
Extents broadcast_extents(const std::string& name, const std::vector<Extents>& shapes, const Location& where = {});
Shape broadcast_shape(const std::string& name, const std::vector<Shape>& shapes, const Location& where = {});
/// The element of `tensor` that NumPy's broadcasting puts at `index`.
Expr broadcast_at(const Tensor& tensor, const std::vector<Expr>& index, const Location& where = {});

/// `value` in `type`.
Expr scalar(Type type, double value);
/// The least and the greatest value of a type: infinities for floats.
Expr lowest(Type type);
Expr highest(Type type);
/// `x` in the type that sums of it are taken in: f32 for floats, and i32 for integers narrower than that.
Expr widen(const Expr& x);
/// `values[position]`: a number if all are equal, else a read of a constant called `name`.
Expr lookup(const std::string& name, Type type, const std::vector<double>& values, const Expr& position);

/// `elementwise` for one operand and for two.
Tensor map(const std::string& name, const Tensor& input, const std::function<Expr(const Expr&)>& f,
           const Location& where = {});
Tensor zip(const std::string& name, const Tensor& a, const Tensor& b,
           const std::function<Expr(const Expr&, const Expr&)>& f, const Location& where = {});
/// Each element cast to `type`; `input` itself if it has that type.
Tensor convert(const std::string& name, const Tensor& input, Type type);

}  // namespace weft::ops
