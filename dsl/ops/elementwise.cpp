// Broadcasting, and the operators that work element by element.

#include <algorithm>
#include <cmath>

#include "dsl/ir.h"
#include "dsl/ops/scalar.h"
#include "dsl/ops/support.h"

namespace weft {
namespace ops {

void refuse(const std::string& name, const std::string& why, const Location& where) {
  fail("bad-operand", where, fmt::format("operator '{}' {}", name, why));
}

std::int64_t static_extent(const std::string& name, const Tensor& tensor, int axis, const Location& where) {
  const Extent& extent = tensor.extents().at(axis);
  if (extent.is_static()) return extent.max();
  refuse(
      name,
      fmt::format("needs dimension {} of '{}' ({}) to be static", axis, tensor.name(), extents_text(tensor.extents())),
      where);
}

const Shape& static_shape(const std::string& name, const Tensor& tensor, const Location& where) {
  for (int d = 0; d < tensor.rank(); ++d) static_extent(name, tensor, d, where);
  return tensor.shape();
}

std::vector<Axis> axes_of(const Extents& shape) {
  std::vector<Axis> axes;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    axes.emplace_back(shape.size() == 4 ? std::string(1, "nyxc"[i]) : fmt::format("i{}", i), shape[i], Location{});
  }
  return axes;
}

Tensor generate(const std::string& name, const Extents& shape, const std::function<Expr(std::vector<Expr>)>& element,
                const Location& where) {
  const std::vector<Axis> axes = axes_of(shape);
  return compute(name, axes, element({axes.begin(), axes.end()}), where);
}

int resolve_axis(const std::string& name, std::int64_t axis, int rank, const Location& where) {
  if (axis < -rank || axis >= rank) refuse(name, fmt::format("has no axis {} in {} dimensions", axis, rank), where);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Extents broadcast_extents(const std::string& name, const std::vector<Extents>& shapes, const Location& where) {
  Extents result;
  for (const Extents& shape : shapes) {
    const Extents so_far = result;
    if (shape.size() > result.size()) result.insert(result.begin(), shape.size() - result.size(), Extent(1));
    for (std::size_t i = 0; i < shape.size(); ++i) {
      Extent& extent = result[result.size() - shape.size() + i];
      if (extent.is(1)) extent = shape[i];
      if (!shape[i].is(1) && !shape[i].is(extent)) {
        refuse(name, fmt::format("cannot broadcast {} with {}", extents_text(so_far), extents_text(shape)), where);
      }
    }
  }
  return result;
}

Shape broadcast_shape(const std::string& name, const std::vector<Shape>& shapes, const Location& where) {
  return broadcast_extents(name, std::vector<Extents>(shapes.begin(), shapes.end()), where).max();
}

Expr broadcast_at(const Tensor& tensor, const std::vector<Expr>& index, const Location& where) {
  if (tensor.rank() > index.size()) {
    refuse(tensor.name(), fmt::format("has {} dimensions, where at most {} fit", tensor.rank(), index.size()), where);
  }
  std::vector<Expr> own(index.end() - tensor.rank(), index.end());
  for (int i = 0; i < tensor.rank(); ++i) {
    if (tensor.extents()[i].is(1)) own[i] = 0;
  }
  return tensor.at(own, where);
}

Expr scalar(Type type, double value) { return ir::make_float(type, value); }

Expr lowest(Type type) { return scalar(type, type == boolean ? 0 : -INFINITY); }

Expr highest(Type type) { return scalar(type, INFINITY); }

Expr widen(const Expr& x) { return bits_of(x.type()) >= 32 ? x : cast(is_float(x.type()) ? f32 : i32, x); }

Expr lookup(const std::string& name, Type type, const std::vector<double>& values, const Expr& position) {
  if (values.empty()) return scalar(type, 0);
  if (std::ranges::all_of(values, [&](double v) { return v == values[0]; })) return scalar(type, values.at(0));
  return constant(name, Buffer(type, {std::ssize(values)}, values))(position);
}

Tensor map(const std::string& name, const Tensor& input, const std::function<Expr(const Expr&)>& f,
           const Location& where) {
  return elementwise(name, {input}, [&](const std::vector<Expr>& x) { return f(x[0]); }, where);
}

Tensor zip(const std::string& name, const Tensor& a, const Tensor& b,
           const std::function<Expr(const Expr&, const Expr&)>& f, const Location& where) {
  return elementwise(name, {a, b}, [&](const std::vector<Expr>& x) { return f(x[0], x[1]); }, where);
}

Tensor convert(const std::string& name, const Tensor& input, Type type) {
  return input.type() == type ? input : map(name, input, [&](const Expr& x) { return cast(type, x); });
}

}  // namespace ops

Tensor elementwise(const std::string& name, const std::vector<Tensor>& operands, const ElementFunction& f,
                   Location where) {
  std::vector<Extents> shapes;
  for (const Tensor& operand : operands) {
    if (!operand.defined()) ops::refuse(name, "lacks an operand", where);
    shapes.push_back(operand.extents());
  }
  const Extents shape = ops::broadcast_extents(name, shapes, where);
  const auto element = [&](const std::vector<Expr>& index) {
    std::vector<Expr> elements;
    for (const Tensor& operand : operands) {
      elements.push_back(operand.extents() == shape ? operand.at(index, where)
                                                    : ops::broadcast_at(operand, index, where));
    }
    return f(elements);
  };
  return ops::generate(name, shape, element, where);
}

Tensor add(const std::string& name, const Tensor& a, const Tensor& b, Location where) {
  return ops::zip(
      name, a, b, [&](const Expr& x, const Expr& y) { return Operand(x, where) + Operand(y, where); }, where);
}

Tensor multiply(const std::string& name, const Tensor& a, const Tensor& b, Location where) {
  return ops::zip(
      name, a, b, [&](const Expr& x, const Expr& y) { return Operand(x, where) * Operand(y, where); }, where);
}

Tensor relu(const std::string& name, const Tensor& input, Location where) {
  return ops::map(name, input, [](const Expr& x) { return max(x, 0); }, where);
}

Tensor relu6(const std::string& name, const Tensor& input, Location where) {
  return ops::map(name, input, [](const Expr& x) { return clamp(x, 0, 6); }, where);
}

Tensor sigmoid(const std::string& name, const Tensor& input, Location where) {
  if (!is_float(input.type())) ops::refuse(name, "takes floats, not " + to_string(input.type()), where);
  return ops::map(name, input, ops::logistic, where);
}

Tensor requantize(const std::string& name, const Tensor& sums, const Requantization& how, Location where) {
  if (sums.type() != i32 && sums.type() != i64) {
    ops::refuse(name, "takes sums in i32 or i64, not " + to_string(sums.type()), where);
  }
  if (!is_integer(how.type) || (bits_of(how.type) >= 32 && how.type != i32)) {
    ops::refuse(name, "gives integers of 8 or 16 bits, or i32, not " + to_string(how.type), where);
  }
  const std::int64_t channels =
      sums.rank() == 0 || how.scales.size() == 1 ? 1 : ops::static_extent(name, sums, sums.rank() - 1, where);
  if (how.scales.empty() || std::ssize(how.scales) != channels) {
    ops::refuse(name, fmt::format("has {} scales for {} channels", how.scales.size(), channels), where);
  }
  std::vector<double> mantissas, shifts, left_shifts, right_shifts;
  for (double scale : how.scales) {
    const ops::FixedPoint multiplier = ops::FixedPoint::of(scale);
    mantissas.push_back(multiplier.mantissa);
    shifts.push_back(multiplier.shift);
    left_shifts.push_back(std::max(multiplier.shift, 0));
    right_shifts.push_back(std::max(-multiplier.shift, 0));
  }
  const auto element = [&](const std::vector<Expr>& index) {
    const auto of_channel = [&](const char* part, const std::vector<double>& values) {
      return ops::lookup(name + part, i32, values, index.empty() ? Expr(0) : index.back());
    };
    const Expr mantissa = of_channel(".mantissa", mantissas);
    Expr x = sums.at(index);
    if (x.type() == i64) {
      x = ops::rescale_wide(x, mantissa, of_channel(".shift", shifts));
    } else if (std::ranges::min(right_shifts) > 0 && std::ranges::min(mantissas) >= 0) {
      // Where negative results are clamped away, it does not matter how they round.
      x = ops::scale_down(x, mantissa, of_channel(".right_shift", right_shifts), how.min < how.zero_point);
    } else {
      if (std::ranges::max(left_shifts) > 0) x = x << of_channel(".left_shift", left_shifts);
      x = ops::rounding_shift(ops::doubling_high_multiply(x, mantissa), of_channel(".right_shift", right_shifts));
    }
    const Expr low = max(cast(i32, ops::lowest(how.type)), how.min);
    const Expr high = min(cast(i32, ops::highest(how.type)), how.max);
    return cast(how.type, clamp(x + how.zero_point, low, high));
  };
  return ops::generate(name, sums.extents(), element, where);
}

}  // namespace weft
