#pragma once

#include <vector>

#include "weft/tensor.h"

namespace weft::models {

/// The parts of a concatenation, with each run of slices that makes up a whole tensor replaced by that tensor. It can
/// then be written in place, where each slice would cost a copy.
std::vector<Tensor> rejoin_slices(const std::vector<Tensor>& parts, int axis);

}  // namespace weft::models
