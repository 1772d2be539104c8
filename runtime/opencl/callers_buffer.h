// A cl_mem that the caller passes as an input or an output.
#pragma once

#include <cstdint>

#include "runtime/argument_checks.h"
#include "runtime/opencl/driver.h"

namespace weft::runtime {

/// The memory behind a buffer, which sub-buffers and buffers over the same host memory may share.
struct Footprint {
  cl_mem root = nullptr;  // null for the host's memory, where `start` is an address
  uint64_t start = 0;
  uint64_t bytes = 0;

  bool overlaps(const Footprint& other) const;
};

struct CallersBuffer {
  Footprint footprint;
  bool suits_kernels = false;  // where it lies
};

/// Checks that the tensor's data is a buffer of this context with room for it.
CallersBuffer check_buffer(const Driver& driver, const Port& port, const CheckedTensor& tensor, bool is_output);

}  // namespace weft::runtime
