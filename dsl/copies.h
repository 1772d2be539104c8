#pragma once

// Copying stages, so that they read other tensors.

#include <functional>
#include <unordered_map>
#include <utility>

#include "dsl/ir.h"

namespace weft::ir {

/// Tensors, by those that they stand for. Copy each stage after those that it reads.
class Copies {
 public:
  /// Gives the stand-in for a tensor that has no copy yet. It is asked once for each, in the order of their loads.
  using StandIn = std::function<Tensor(const Tensor&)>;

  /// Without `stand_in`, a tensor that has no copy stands for itself.
  explicit Copies(StandIn stand_in = {}) : stand_in_(std::move(stand_in)) {}

  Tensor of(const Tensor& original);
  void set(const Tensor& original, Tensor copy);
  /// Adds a stage like `stage` that reads the copies. `body`, if given, takes the place of its definition.
  Tensor copy(const Tensor& stage, const Expr& body = {});

 private:
  StandIn stand_in_;
  std::unordered_map<const TensorNode*, Tensor> copies_;
};

}  // namespace weft::ir
