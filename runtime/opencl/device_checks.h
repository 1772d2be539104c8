#pragma once

#include "runtime/context.h"
#include "runtime/plan.h"

namespace weft::runtime {

/// Throws Error (WEFT_UNSUPPORTED_DEVICE) or GroupSizeError if the OpenCL device lacks something that the plan needs.
void check_device(const Context& context, const Plan& plan);

}  // namespace weft::runtime
