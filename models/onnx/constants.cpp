// Operators whose results are known when compiling. Shape computations start from these, and so fold.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "models/nodes.h"
#include "models/onnx/operators.h"

namespace weft::onnx {
namespace {

Buffer integer_buffer(const Shape& shape, const Shape& values) {
  Buffer buffer{i64, shape};
  std::ranges::copy(std::as_bytes(std::span{values}), buffer.bytes().begin());
  return buffer;
}

void import_constant(Call& call) {
  if (call.has("value")) return call.yield(call.tensor("value"));
  if (call.has("value_int")) return call.yield(call.constant(integer_buffer({}, {call.integer("value_int")})));
  if (call.has("value_float")) return call.yield(call.constant({f32, {}, {call.real("value_float", 0)}}));
  if (call.has("value_ints")) {
    const Shape values = call.integers("value_ints");
    return call.yield(call.constant(integer_buffer({std::ssize(values)}, values)));
  }
  if (call.has("value_floats")) {
    const std::vector<double> values = call.reals("value_floats");
    call.yield(call.constant({f32, {std::ssize(values)}, values}));
  }
}

/// Gives a tensor that reads no other.
void yield_generated(Call& call, Type type, const Shape& shape, std::function<Expr(std::vector<Expr>)> element) {
  if (element_count(shape) == 0) return call.yield(call.constant({type, shape}));
  call.yield({},
             [shape, element = std::move(element)](Name name, Tensors) { return ops::generate(name, shape, element); });
}

/// The one element of `buffer`, exact even if it is a 64-bit integer.
Expr only_element(const Buffer& buffer) {
  if (bits_of(buffer.type()) < 64) return ops::scalar(buffer.type(), buffer.get(0));
  std::int64_t bits = 0;
  std::memcpy(&bits, buffer.bytes().data(), sizeof bits);
  return cast(buffer.type(), cast(i64, bits));
}

void constant_of_shape(Call& call) {
  Expr value = ops::scalar(f32, 0);
  if (call.has("value")) {
    const TensorDef& tensor = call.tensor("value");
    if (!tensor.values) unsupported("its value has the type {}, which Weft lacks", name_of(tensor.type));
    if (tensor.values->size() != 1) unsupported("its value is not a single number");
    value = only_element(*tensor.values);
  }
  yield_generated(call, value.type(), call.input_integers(0), [value](const std::vector<Expr>&) { return value; });
}

void shape_of(Call& call) {
  const Shape shape = call.shape(0);
  const std::int64_t rank = std::ssize(shape);
  const auto position = [&](std::int64_t given) {
    return std::clamp<std::int64_t>(given < 0 ? given + rank : given, 0, rank);
  };
  const std::int64_t start = position(call.integer("start", 0));
  const std::int64_t end = std::max(start, position(call.integer("end", rank)));
  call.yield(call.constant(integer_buffer({end - start}, {shape.begin() + start, shape.begin() + end})));
}

void integer_range(Call& call) {
  const std::int64_t start = call.input_integer(0), limit = call.input_integer(1), delta = call.input_integer(2);
  const std::uint64_t count = models::range_length(start, limit, delta);
  if (delta == 0 || count > INT32_MAX) unsupported("a range from {} to {} by {} is out of bounds", start, limit, delta);
  yield_generated(call, call.type(0), {static_cast<std::int64_t>(count)},
                  [=, type = call.type(0)](const std::vector<Expr>& index) {
                    return cast(type, start + cast(i64, index[0]) * delta);
                  });
}

void range(Call& call) {
  if (call.integer("stash_type", 1) != 1) unsupported("its attribute 'stash_type' is not float");
  const Type type = call.type(0);
  if (!is_float(type)) return integer_range(call);
  const double start = call.input_real(0);
  const double delta = call.input_real(2);
  const double count = std::max(0.0, std::ceil((call.input_real(1) - start) / delta));
  if (delta == 0 || !(count <= INT32_MAX)) {
    unsupported("a range from {} to {} by {} is out of bounds", start, call.input_real(1), delta);
  }
  yield_generated(call, type, {static_cast<std::int64_t>(count)},
                  [=](const std::vector<Expr>& index) { return cast(type, start + cast(f32, index[0]) * delta); });
}

void eye_like(Call& call) {
  if (call.rank(0) != 2) unsupported("its input is not a matrix");
  const Type type = call.has("dtype") ? call.type_attribute("dtype") : call.type(0);
  const std::int64_t diagonal = bounded("k", {call.integer("k", 0)}, INT32_MIN)[0];
  yield_generated(call, type, call.shape(0),
                  [=](const std::vector<Expr>& index) { return cast(type, index[1] - index[0] == diagonal); });
}

}  // namespace

Operators constant_operators() {
  return {
      {"Constant", 1, import_constant, "not sparse"},
      {"ConstantOfShape", 9, constant_of_shape, "constant shape"},
      {"Shape", 1, shape_of},
      {"Size", 1, [](Call& c) { c.yield(c.constant(integer_buffer({}, {element_count(c.shape(0))}))); }},
      {"Range", 11, range, "constant inputs"},
      {"EyeLike", 9, eye_like},
  };
}

}  // namespace weft::onnx
