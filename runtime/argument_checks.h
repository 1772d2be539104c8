// Checks a caller's tensors and scalars against a plan. A failure is an Error (WEFT_INVALID_ARGUMENT) that names the
// argument. Success allocates nothing.
#pragma once

#include <cstdint>
#include <string>

#include "runtime/plan.h"

namespace weft::runtime {

/// An input or output of a plan, as messages name it.
struct Port {
  const Plan& plan;
  const char* role;  // "input" or "output"
  const TensorInfo& info;

  std::string name() const;
  [[noreturn]] void reject(const std::string& fault) const;
};

struct Layout {
  uint64_t bytes = 0;  // from the first element to the end of the last
  int32_t pitch = 0;   // in elements; 0 if none is declared
};

/// Checks the type, shape, strides, device and data pointer.
Layout check_tensor(const Port& port, const DLTensor& tensor);

/// A scalar as its kernel argument holds it.
struct ScalarBits {
  uint64_t bits = 0;
  uint32_t size = 0;

  bool operator==(const ScalarBits&) const = default;
};

/// Checks the value against the declared range. An integer will do for a float type.
ScalarBits check_scalar(const Plan& plan, const ScalarInfo& scalar, const Number& value);

void check_count(const Plan& plan, const char* what, size_t expected, size_t given);

}  // namespace weft::runtime
