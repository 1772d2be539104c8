#pragma once

// Copying stages, so that they read other tensors or have other lengths.

#include <functional>
#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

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

  /// Later copies have `fresh` in place of a param or a length, or its value if it has only one.
  void set(const Var& original, const Var& fresh);
  Var of(const Var& original);
  Extents of(const Extents& original);

 private:
  std::vector<Axis> of(std::vector<Axis> axes);
  Extent of(const Extent& original);
  Expr redirected(const Expr& original);
  Expr with_copied_axes(const Expr& reduction);

  StandIn stand_in_;
  std::unordered_map<const TensorNode*, Tensor> copies_;
  // What is new maps to itself, as a select that folds hands `rewrite` a side that is already done.
  std::unordered_map<const VarNode*, Var> vars_;
  std::unordered_map<const Reduction*, std::shared_ptr<Reduction>> reductions_;
};

}  // namespace weft::ir
