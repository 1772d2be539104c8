#pragma once

// Which floats of a model are halves. docs/precision.md has the rules.

#include <optional>
#include <set>
#include <string>

#include "weft/pipeline.h"

namespace weft::models {

struct PrecisionOptions {
  /// With f16 any float may be a half, and with f32 none. Without, those may that the model stores so.
  std::optional<Type> precision;
  /// The outputs after this many only show what is stored, and so keep nothing wide.
  std::size_t own_outputs = 0;
  /// The names of the file's tensors. A stage belongs to the longest that starts its name, up to a dot.
  std::set<std::string> tensors;
  /// Those of them that must not be rounded.
  std::set<std::string> keep_f32;
};

/// `model` with its floats as f32, but for those that gain from being halves and can bear it. Each such narrowing fails
/// the run if it overflows. Inputs, outputs and state keep their names and types.
Pipeline assign_precision(const Pipeline& model, const PrecisionOptions& options);

}  // namespace weft::models
