#pragma once

// State among a model's stages.

#include <unordered_map>
#include <vector>

#include "dsl/update.h"
#include "weft/pipeline.h"

namespace weft::models {

/// The outputs, and then the next value of each state.
std::vector<Tensor> results_of(const Pipeline& pipeline);
/// `pipeline` with other `results_of`.
Pipeline with_results(const Pipeline& pipeline, std::vector<Tensor> results);

/// The next values that are written in place, with the tensor that each writes. A pass must leave them the type and the
/// layout of their state, and their form.
using Updates = std::unordered_map<const ir::TensorNode*, Tensor>;
Updates updates_of(const Pipeline& pipeline);

/// Where a model transposes its state or rounds it to f16, updates that, and converts it back, this converts only the
/// new values, so that the state itself is updated.
Pipeline expose_updates(const Pipeline& model);

/// As `concat`, but state comes before one tensor and slices are rejoined, so that the result can be written in place.
Tensor join_parts(const std::string& name, const std::vector<Tensor>& parts, int axis);

}  // namespace weft::models
