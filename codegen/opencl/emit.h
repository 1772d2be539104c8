#pragma once

#include <string>

#include "codegen/passes.h"

namespace weft::opencl {

/// The OpenCL C 1.1 source of one kernel function. It takes the kernel's buffer arguments, then its scalar ones.
std::string emit(const ir::FlatKernel& kernel, const std::string& name);

}  // namespace weft::opencl
