#pragma once

// The passes between an imported graph and its pipeline. The first works on nodes; the rest work on stages, and so
// treat built-in and custom operators alike.

#include <unordered_set>

#include "dsl/ir.h"
#include "models/graph.h"

namespace weft::models {

/// Moves each batch norm into the constant filter and bias of the convolution before it, where nothing else reads that
/// convolution. `graph.outputs` must be final.
void fold_batch_norms(Graph& graph);

using TensorSet = std::unordered_set<const ir::TensorNode*>;

/// The constants that `stages` read, and those of `stages` that depend on nothing else, not even a length.
TensorSet fixed_tensors(const std::vector<Tensor>& stages);
/// Whether a stage reduces over two tensors at once, as a convolution and a matrix product do.
bool is_contraction(const Tensor& stage);

/// Permutes the dimensions of the stages that work in any layout, so that the transpositions that remain move the
/// fewest bytes. Inputs, state, contractions and reshapes keep their layouts. The outputs keep their names, types and
/// shapes.
Pipeline assign_layouts(const Pipeline& model);

}  // namespace weft::models
