#pragma once

#include "schedules/loop_ir.h"

namespace weft::opencl {

/// Loads and stores vectors of f16 and narrow integers as the 32-bit words that they fill, which drivers keep as one
/// wide access. Copies and instructions take the words as they are, in fewer registers. Needs flat indices and
/// vectorised loops.
void move_words(ir::Kernel& kernel);

}  // namespace weft::opencl
