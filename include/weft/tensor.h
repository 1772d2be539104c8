#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "weft/expr.h"

namespace weft {

namespace ir {
struct TensorNode;
}

/// An input, a constant, state, or a stage that computes its elements from other tensors. Copies are the same tensor.
class Tensor {
 public:
  /// No tensor; only `defined` may be called on it.
  Tensor() = default;

  bool defined() const { return node_ != nullptr; }
  const std::string& name() const;
  Type type() const;
  /// The most that each of `extents` can be.
  const Shape& shape() const;
  const Extents& extents() const;
  int rank() const;
  /// A stage's axes, one for each dimension. Empty for an input or a constant.
  const std::vector<Axis>& axes() const;

  /// The element at one integer index for each dimension.
  Expr operator()(const Operand& i0 = {}, const Operand& i1 = {}, const Operand& i2 = {}, const Operand& i3 = {},
                  const Operand& i4 = {}, const Operand& i5 = {}, const Operand& i6 = {}, const Operand& i7 = {}) const;
  /// The same, for a rank that is known only at run time.
  Expr at(const std::vector<Expr>& indices, Location where = Location::current()) const;

  bool operator==(const Tensor&) const = default;

  /// For Weft's own use.
  explicit Tensor(std::shared_ptr<const ir::TensorNode> node) : node_(std::move(node)) {}
  const ir::TensorNode* node() const { return node_.get(); }
  const ir::TensorNode* operator->() const { return node_.get(); }

 private:
  std::shared_ptr<const ir::TensorNode> node_;
};

/// An input, whose elements the caller gives at run time.
Tensor placeholder(std::string name, Type type, Extents shape, Location where = Location::current());

/// Declares that an input's rows may be padded: each call takes the stride of dimension `axis` from its argument.
struct RowPitch {
  int axis = 0;
  std::int64_t max = 0;  ///< The largest stride, in elements.
};
/// An input with padded rows.
Tensor placeholder(std::string name, Type type, Extents shape, RowPitch pitch, Location where = Location::current());

/// A tensor that an instance keeps from call to call, and that starts as zeros. Each extent is a number, or a length
/// that the instance keeps too, and that starts at its least. A `Pipeline` says what the next value is.
Tensor state(std::string name, Type type, Extents shape, Location where = Location::current());

/// A tensor whose elements are known when compiling, such as weights.
Tensor constant(std::string name, Buffer values, Location where = Location::current());

/// A stage: the tensor whose element at `axes` is `value`.
Tensor compute(std::string name, std::vector<Axis> axes, const Expr& value, Location where = Location::current());

/// A stage: `old`, but with `values` in the window that starts at `origin`. What falls outside `old` is dropped.
Tensor update(const std::string& name, const Tensor& old, const std::vector<Expr>& origin, const Tensor& values,
              Location where = Location::current());

/// A length that the run computes, in the scalar stage `name`. The run fails if `count` is outside 0 to `max`.
Extent computed_length(const std::string& name, const Expr& count, std::int64_t max,
                       Location where = Location::current());

}  // namespace weft
