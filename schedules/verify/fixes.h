#pragma once

#include "schedules/loop_ir.h"
#include "weft/target.h"

namespace weft::ir {

/// Throws `error`, which came from the kernel of `root`, with the fixes that were found to make `schedule` compile.
[[noreturn]] void throw_with_fixes(const Error& error, const Schedule& schedule, const Tensor& root,
                                   const Target& target);

}  // namespace weft::ir
