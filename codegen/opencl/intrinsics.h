#pragma once

// The functions that wrap the instructions of schedules/targets/instructions.h.

#include <string>

#include "dsl/ir.h"
#include "weft/target.h"

namespace weft::opencl {

/// A function that takes the operands of one `dot` or `matrix` node.
struct Function {
  std::string name;
  std::string parameters;
  std::string body;
  std::string extension;  // that a device must have to run it
  bool needs_pragma = false;
};

/// `e`'s factors are words.
Function function_for(const Expr& e, const Target& target);

}  // namespace weft::opencl
