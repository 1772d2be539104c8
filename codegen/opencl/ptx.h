#pragma once

// NVIDIA's instructions that are statements, as inline PTX.

#include <functional>
#include <string>

#include "schedules/loop_ir.h"

namespace weft::opencl {

/// Only NVIDIA's driver has this, and only it takes inline PTX.
inline constexpr const char* nvidia_extension = "cl_nv_device_attribute_query";

/// How the code around a statement spells an operand: a pointer to a load's place, that place itself, or a value.
struct Spelling {
  std::function<std::string(const Expr&)> pointer;
  std::function<std::string(const Expr&)> place;
  std::function<std::string(const Expr&)> value;
};

/// The OpenCL C of an instruction statement.
std::string ptx_statement(const ir::StmtNode& stmt, const Spelling& spell);

/// Declares `name` as a `__local uint4*` to `bytes` of local memory, which may be more than OpenCL offers, and is
/// aligned for any swizzle.
std::string extended_local_memory(const std::string& name, std::int64_t bytes);

/// Says that a kernel's group has its compute unit to itself. Left alone, the assembler may spill to fit two there.
std::string claim_all_registers();

/// Turns the stores that only copy from global memory to a streamed tile into instructions. Comes after `move_words`.
ir::Block copy_in_background(const ir::Kernel& kernel);

}  // namespace weft::opencl
