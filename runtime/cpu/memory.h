// The memory of a loaded plan, apart from its inputs and outputs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "runtime/plan.h"

namespace weft::runtime {

struct Unmap {
  size_t bytes;
  void operator()(std::byte* start) const;
};
using Pages = std::unique_ptr<std::byte, Unmap>;

/// Zeroed, for tensors. Throws Error (WEFT_OUT_OF_MEMORY), which names `what`.
Pages map_data(uint64_t bytes, const char* what);
/// The plan's machine code, where it may run.
Pages map_code(const Plan& plan);

}  // namespace weft::runtime
