#pragma once

#include "schedules/loop_ir.h"

namespace weft::opencl {

/// Copies f16 and narrow integers as the 32-bit words that they fill, with no conversion and in fewer registers, and
/// hands instructions their operands in that form. Needs flat indices and vectorised loops.
void move_words(ir::Kernel& kernel);

}  // namespace weft::opencl
