// The profiles of CPUs, and what code generation and the search ask of them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "dsl/ir.h"
#include "weft/target.h"

namespace weft::ir {

/// The target "cpu:NAME", by LLVM's name for the processor.
Target cpu_target(std::string_view name);
/// The most capable of the portable profiles whose instruction sets are all among `sets`.
Target best_cpu_target(const std::vector<std::string>& sets);
/// Throws unless a profile that was read from a file has a known processor and a known list of instruction sets.
void check_cpu_target(const Target& target);

struct VectorUnit {
  explicit VectorUnit(const Target& target);

  const char* architecture;  // as a triple begins
  int lanes;                 // of 32 bits
  int registers;
  bool fuses_multiply_add;
  bool multiplies_pairs;  // adds up two products of 16-bit integers in each lane, in one instruction
};

/// Whether an integer can be a factor of a widening multiply-add.
inline bool fits_16_bits(const Expr& e) { return e->range.within(INT16_MIN, INT16_MAX); }

}  // namespace weft::ir
