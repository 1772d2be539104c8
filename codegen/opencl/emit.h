#pragma once

#include <set>
#include <string>

#include "codegen/passes.h"

namespace weft::opencl {

struct Source {
  std::string text;
  std::set<std::string> extensions;  // that a device must have to build it
};

/// One kernel function, in OpenCL C 1.1. It takes the verified kernel's buffer arguments, then its scalar ones.
Source emit(const ir::Kernel& kernel, const std::string& name, const Target& target);

}  // namespace weft::opencl
