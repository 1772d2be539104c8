#pragma once

#include "schedules/loop_ir.h"
#include "weft/target.h"

namespace weft::ir {

/// Proves that `kernel` stays in bounds, reads only what was written, writes its whole result, is free of races,
/// reaches its barriers on every thread, keeps values within their scopes and fits `target`. Throws `Error` otherwise.
void verify(const Kernel& kernel, const Target& target);

}  // namespace weft::ir
