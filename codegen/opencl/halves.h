#pragma once

#include "schedules/loop_ir.h"

namespace weft::opencl {

/// Gives the type f16 to the f32 operations whose result is then rounded to f16, wherever that changes no result: one
/// sum, difference or product of halves, and any choice among halves. For a device with half arithmetic.
ir::Block narrow_to_halves(const ir::Block& body);

}  // namespace weft::opencl
