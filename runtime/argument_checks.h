// Checks a caller's tensors and scalars against a plan. A failure is an Error (WEFT_INVALID_ARGUMENT) that names the
// argument. Success allocates nothing.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "runtime/plan.h"

namespace weft::runtime {

/// The arguments of a run, each list in the plan's order. A tensor is in host memory (kDLCPU, see host_tensor) or in a
/// cl_mem of the same context (kDLOpenCL).
struct Arguments {
  std::span<const DLTensor> inputs;
  std::span<const DLTensor> outputs;
  std::span<const Number> scalars;
};

/// An input or output of a plan, as messages name it.
struct Port {
  const Plan& plan;
  const char* role;  // "input" or "output"
  const TensorInfo& info;

  std::string name() const;
  [[noreturn]] void reject(const std::string& fault) const;
};

/// The runtime numbers a plan's tensors as one list: the inputs, then the outputs.
inline size_t tensor_count(const Plan& plan) { return plan.inputs.size() + plan.outputs.size(); }
Port port_of(const Plan& plan, size_t tensor);

/// Likewise the values that each run gives to its kernels: the scalars, then a pitch for each input.
inline size_t value_count(const Plan& plan) { return plan.scalars.size() + plan.inputs.size(); }
inline size_t pitch_value(const Plan& plan, size_t input) { return plan.scalars.size() + input; }

/// A scalar as its kernel argument holds it.
struct ScalarBits {
  uint64_t bits = 0;
  uint32_t size = 0;

  bool operator==(const ScalarBits&) const = default;
};

/// Checks the value against the declared range. An integer will do for a float type.
ScalarBits check_scalar(const Plan& plan, const ScalarInfo& scalar, const Number& value);

void check_count(const Plan& plan, const char* what, size_t expected, size_t given);

struct CheckedTensor {
  void* data = nullptr;  // a cl_mem if `on_device`
  uint64_t offset = 0;
  uint64_t bytes = 0;  // from the first element to the end of the last
  bool on_device = false;

  std::byte* host_address() const { return static_cast<std::byte*>(data) + offset; }
};

/// A run's arguments as the back ends take them.
struct CheckedArguments {
  explicit CheckedArguments(const Plan& plan) : tensors(tensor_count(plan)), values(value_count(plan)) {}

  /// Checks each tensor's type, shape, strides, device and data pointer, and each scalar's range.
  void read(const Plan& plan, const Arguments& arguments);

  std::vector<CheckedTensor> tensors;
  std::vector<ScalarBits> values;
};

}  // namespace weft::runtime
