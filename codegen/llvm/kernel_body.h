#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "codegen/llvm/api.h"
#include "codegen/passes/cpu_passes.h"
#include "weft/target.h"

namespace weft::codegen {

/// What a kernel's statements find around them.
struct KernelFrame {
  std::unordered_map<const ir::TensorNode*, Value> buffers;  // the address of each
  std::unordered_map<const ir::VarNode*, Value> scalars;     // each as 64 bits
  Value math;
  Value first_group;
  Value end_group;
  std::vector<std::string> checks;  // the verified kernel's
  Value status = nullptr;           // if there are any: the status word's address, and the first one's code
  Value first_check = nullptr;
};

/// Builds the loop over the frame's groups, and the statements in it. `kernel` is from `prepare_for_cpu`.
void build_kernel_body(const ModuleBuilder& builder, const ir::FlatKernel& kernel, const Target& target,
                       const KernelFrame& frame);

}  // namespace weft::codegen
