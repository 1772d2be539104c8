#pragma once

#include "models/onnx/model_file.h"

namespace weft::onnx {

/// The positions of `nodes`, each after those whose outputs it reads and otherwise as in the file. The format demands
/// such an order, but common converters do not keep to it.
std::vector<int> dependency_order(const std::vector<NodeDef>& nodes);

}  // namespace weft::onnx
