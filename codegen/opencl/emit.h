#pragma once

#include <set>
#include <string>

#include "codegen/passes/passes.h"

namespace weft::opencl {

struct Source {
  std::string text;
  std::set<std::string> extensions;  // that a device must have to build it
};

/// Runs the passes that take a verified kernel to the form that `emit` prints.
ir::FlatKernel prepare(const ir::Kernel& kernel, const Target& target, const ir::PassObserver& observer = {});

/// One kernel function, in OpenCL C 1.1, with the verified kernel's signature. An offset in the arena has
/// `offset_bits`.
Source emit(const ir::Kernel& kernel, const std::string& name, const Target& target, int offset_bits);

}  // namespace weft::opencl
