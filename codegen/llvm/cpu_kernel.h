#pragma once

#include <string>

#include "runtime/plan.h"
#include "schedules/loop_ir.h"
#include "weft/target.h"

namespace weft::codegen {

struct CpuKernel {
  runtime::Bytes code;  // runs at any multiple of `cpu_alignment`
  std::uint64_t entry = 0;
  std::uint32_t scratch_bytes = 0;
  std::string source;  // LLVM IR
};

/// Machine code for a verified kernel, as runtime/cpu/abi.h describes it. Threads may call it at the same time.
CpuKernel compile_for_cpu(const ir::Kernel& kernel, const std::string& name, const Target& target);

}  // namespace weft::codegen
