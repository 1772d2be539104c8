#pragma once

// How each vendor spells the instructions that `tensorize` uses.

#include <string>

#include "dsl/ir.h"
#include "weft/target.h"

namespace weft::opencl {

/// A function that takes the operands of one `dot` or `matrix` node.
struct Instruction {
  std::string name;
  std::string parameters;
  std::string body;
  std::string extension;  // that a device must have to run it
  bool needs_pragma = false;
};

/// `e`'s factors are words.
Instruction instruction_for(const Expr& e, const Target& target);

}  // namespace weft::opencl
