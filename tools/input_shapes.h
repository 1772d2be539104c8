#pragma once

// The shapes of the files that --input names, which fix the dimensions that a model leaves free.

#include <map>
#include <string>
#include <vector>

#include "weft/model.h"

namespace weft::tools {

/// For `ModelOptions::find_shapes`. It passes over a word or a file that makes no sense, which the run then reports.
std::map<std::string, Shape> shapes_of_files(const std::vector<std::string>& words,
                                             const std::vector<DeclaredInput>& inputs);

}  // namespace weft::tools
