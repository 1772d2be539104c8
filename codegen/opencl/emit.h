#pragma once

#include <set>
#include <string>

#include "codegen/passes/passes.h"

namespace weft::opencl {

struct Source {
  std::string text;
  std::set<std::string> extensions;  // that a device must have to build it
};

/// What a kernel must know of how its plan passes arguments.
struct Convention {
  int offset_bits = 32;       // of an offset in the arena
  bool writes_arena = false;  // if so, a kernel with checks finds the status word through its root's pointer
};

/// One kernel function, in OpenCL C 1.1. It takes the verified kernel's buffer arguments, then its scalar ones. One
/// with checks then takes the status word, unless it writes the arena, and the code of its first check.
Source emit(const ir::Kernel& kernel, const std::string& name, const Target& target, const Convention& convention);

}  // namespace weft::opencl
