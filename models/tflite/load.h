#pragma once

#include <string>

#include "weft/model.h"

namespace weft::tflite {

/// `load_model` for a TFLite file. The pipeline is called `name`.
Model load(const std::string& name, const std::string& path, const ModelOptions& options);

}  // namespace weft::tflite
