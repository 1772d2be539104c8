// Checks a caller's tensors and scalars against a plan. A failure is an Error (WEFT_INVALID_ARGUMENT) that names the
// argument. Success allocates nothing.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "runtime/lengths.h"
#include "runtime/plan.h"

namespace weft::runtime {

/// The arguments of a run, each list in the plan's order. A tensor is in host memory (kDLCPU, see host_tensor) or in a
/// cl_mem of the same context (kDLOpenCL).
struct Arguments {
  std::span<const DLTensor> inputs;
  std::span<const DLTensor> outputs;
  std::span<const Number> scalars;
};

/// An input, output or state of a plan, as messages name it.
struct Port {
  const Plan& plan;
  const char* role;  // "input", "output" or "state"
  const TensorInfo& info;

  std::string name() const;
  [[noreturn]] void reject(const std::string& fault) const;
};

/// The runtime numbers a plan's tensors as one list: the inputs, then the outputs.
inline size_t tensor_count(const Plan& plan) { return plan.inputs.size() + plan.outputs.size(); }
Port port_of(const Plan& plan, size_t tensor);

/// Likewise the values that each run gives to its kernels: the scalars, a pitch for each input, and the formulas.
inline size_t value_count(const Plan& plan) { return plan.scalars.size() + plan.inputs.size() + plan.terms.size(); }
inline size_t pitch_value(const Plan& plan, size_t input) { return plan.scalars.size() + input; }
inline size_t formula_value(const Plan& plan, Formula formula) {
  return pitch_value(plan, plan.inputs.size()) + formula;
}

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
  int32_t pitch = 0;  // in elements; 0 if none is declared

  std::byte* host_address() const { return static_cast<std::byte*>(data) + offset; }
};

/// Checks the tensor's type, shape, strides, device and data pointer.
CheckedTensor check_tensor(const Port& port, const DLTensor& tensor, const Lengths& lengths);

/// Sets the lengths that those tensors, which are all the inputs or all the state, are the source of.
void read_lengths(const Plan& plan, Length::Source source, std::span<const DLTensor> tensors, Lengths& lengths);

/// Sets and evaluates the lengths of a call. It checks the scalars, and of the inputs only their types and shapes.
/// `kept` has the lengths of the state.
void read_call(const Plan& plan, std::span<const DLTensor> inputs, std::span<const Number> scalars, const Lengths& kept,
               Lengths& lengths);

/// A length that the state keeps and that would leave its range, or null. One that kernels compute is known only
/// `after_run`.
const Length* find_overgrown(const Plan& plan, const Lengths& lengths, bool after_run);
/// Throws if there is one.
void check_next_state(const Plan& plan, const Lengths& lengths, bool after_run);

/// A run's arguments as the back ends take them.
struct CheckedArguments {
  explicit CheckedArguments(const Plan& plan) : tensors(tensor_count(plan)), values(value_count(plan)), lengths(plan) {}

  /// Checks each tensor and scalar. `kept` has the lengths of the state.
  void read(const Plan& plan, const Arguments& arguments, const Lengths& kept);
  /// The same, once `lengths` has been evaluated.
  void read_data(const Plan& plan, const Arguments& arguments);

  std::vector<CheckedTensor> tensors;
  std::vector<ScalarBits> values;
  Lengths lengths;
};

}  // namespace weft::runtime
