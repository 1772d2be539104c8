// What a plan's list of arguments means: the one place that turns it into what each kernel's function takes.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/argument_checks.h"
#include "runtime/plan.h"

namespace weft::runtime {

/// One argument of a kernel's function.
struct KernelArgument {
  enum class Kind : uint8_t {
    tensor,     // CheckedArguments::tensors[index]
    value,      // CheckedArguments::values[index]
    constants,  // one buffer of those `constants`, each at the next multiple of `buffer_alignment`
    arena,      // the arena's buffer `index`; on a CPU, the address `offset` bytes into it
    image,      // the plan's image `index`
    counters,   // the buffer of a chain's counters
    state,      // the instance's state `index`
    literal,    // the bits of `literal`
  };

  Kind kind;
  size_t index = 0;
  uint64_t offset = 0;
  ScalarBits literal;
  std::vector<uint32_t> constants;
};

/// For each launch of a valid plan, in the order of its kernel's parameters.
std::vector<std::vector<KernelArgument>> kernel_arguments(const Plan& plan);

}  // namespace weft::runtime
