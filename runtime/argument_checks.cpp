#include "runtime/argument_checks.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "runtime/error.h"

namespace weft::runtime {
namespace {

constexpr int max_plausible_rank = 64;

[[noreturn]] void reject_type_or_shape(const Port& port, const DLTensor& tensor) {
  port.reject("must be " + extents_text(port.plan, port.info) + " " + type_name(port.info.type) + ", but is " +
              shape_text(std::span(tensor.shape, tensor.ndim)) + " " + type_name(tensor.dtype));
}

void check_type_and_rank(const Port& port, const DLTensor& tensor) {
  if (tensor.ndim < 0 || tensor.ndim > max_plausible_rank || (tensor.ndim > 0 && !tensor.shape)) {
    port.reject("has no valid shape: ndim is " + std::to_string(tensor.ndim) +
                (tensor.shape ? "" : " and shape is null"));
  }
  const TensorInfo& info = port.info;
  if (tensor.dtype.code != info.type.code || tensor.dtype.bits != info.type.bits || tensor.dtype.lanes != 1 ||
      tensor.ndim != std::ssize(info.shape)) {
    reject_type_or_shape(port, tensor);
  }
}

std::string extent_text(const DLTensor& tensor, size_t axis) {
  return "has an extent of " + std::to_string(tensor.shape[axis]) + " on axis " + std::to_string(axis);
}

std::string range_text(const Length& length) {
  return "'" + length.name + "' is from " + std::to_string(length.min) + " to " + std::to_string(length.max);
}

/// "'past' is 3 in state 'cache' and 'seq' is 7 in input 'ids'".
std::string origins_text(const Plan& plan, Formula formula, const Lengths& lengths) {
  std::string text;
  for (const size_t number : lengths_in(plan, formula)) {
    const Length& length = plan.lengths[number];
    text += (text.empty() ? "'" : " and '") + length.name + "' is " + std::to_string(lengths.get(number));
    if (length.source == Length::Source::input) text += " in input '" + plan.inputs[length.index].name + "'";
    if (length.source == Length::Source::state) text += " in state '" + plan.state[length.index].name + "'";
  }
  return text;
}

void check_type_and_shape(const Port& port, const DLTensor& tensor, const Lengths& lengths) {
  check_type_and_rank(port, tensor);
  const TensorInfo& info = port.info;
  for (size_t axis = 0; axis < info.shape.size(); ++axis) {
    const int64_t wanted = lengths.room(info, axis);
    if (tensor.shape[axis] == wanted) continue;
    if (info.extents.empty() || port.plan.terms[info.extents[axis]].operation == Term::Operation::number)
      reject_type_or_shape(port, tensor);
    const Formula extent = info.extents[axis];
    port.reject(extent_text(tensor, axis) + ", but must have " + std::to_string(wanted) + " (" +
                (lengths.is_computed(extent)
                     ? "room for the most that " + formula_text(port.plan, extent) + " can be)"
                     : formula_text(port.plan, extent) + "), as " + origins_text(port.plan, extent, lengths)));
  }
}

/// The stride of an axis of extent 1 means nothing, so the pitch is that of the nearest longer axis.
int32_t read_pitch(const Port& port, const DLTensor& tensor, int64_t row) {
  const Pitch& declared = *port.info.pitch;
  int axis = static_cast<int>(declared.axis);
  while (axis >= 0 && tensor.shape[axis] == 1) --axis;
  const int64_t pitch = tensor.strides && axis >= 0 ? tensor.strides[axis] : row;
  if (pitch < row || pitch > declared.max) {
    port.reject("has a pitch of " + std::to_string(pitch) + " elements on axis " + std::to_string(axis) +
                ", outside its declared range of " + std::to_string(row) + " to " + std::to_string(declared.max));
  }
  return static_cast<int32_t>(pitch);
}

template <class T, class Stored>
bool is_within(T value, const ScalarInfo& scalar) {
  return value >= static_cast<T>(std::get<Stored>(scalar.min)) && value <= static_cast<T>(std::get<Stored>(scalar.max));
}

}  // namespace

CheckedTensor check_tensor(const Port& port, const DLTensor& tensor, const Lengths& lengths) {
  check_type_and_shape(port, tensor, lengths);
  // Read as an int, since a newer DLPack has devices that this enumeration lacks.
  if (const auto device = std::bit_cast<int>(tensor.device.device_type); device != kDLCPU && device != kDLOpenCL) {
    port.reject("must be on kDLCPU or kDLOpenCL, but its device type is " + std::to_string(device));
  }
  if (dense_bytes(tensor.dtype, std::span(tensor.shape, tensor.ndim)) == 0) return {};
  if (!tensor.data) port.reject("has null data");

  CheckedTensor checked{tensor.data, tensor.byte_offset, 0, tensor.device.device_type == kDLOpenCL};
  int64_t stride = 1;
  int64_t last_element = 0;
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    if (port.info.pitch && axis == port.info.pitch->axis) stride = checked.pitch = read_pitch(port, tensor, stride);
    if (tensor.strides && tensor.shape[axis] != 1 && tensor.strides[axis] != stride) {
      port.reject("must have a stride of " + std::to_string(stride) + " elements on axis " + std::to_string(axis) +
                  ", but has " + std::to_string(tensor.strides[axis]) +
                  (port.info.pitch ? "" : "; its definition declares no run-time pitch"));
    }
    last_element += (tensor.shape[axis] - 1) * stride;
    stride *= tensor.shape[axis];
  }
  checked.bytes = (last_element + 1) * (tensor.dtype.bits / 8);
  return checked;
}

std::string Port::name() const { return std::string(role) + " '" + info.name + "' of '" + plan.name + "'"; }

void Port::reject(const std::string& fault) const { throw Error(WEFT_INVALID_ARGUMENT, name() + " " + fault); }

Port port_of(const Plan& plan, size_t tensor) {
  const size_t inputs = plan.inputs.size();
  return tensor < inputs ? Port{plan, "input", plan.inputs[tensor]}
                         : Port{plan, "output", plan.outputs[tensor - inputs]};
}

ScalarBits check_scalar(const Plan& plan, const ScalarInfo& scalar, const Number& value) {
  const int64_t* integer = std::get_if<int64_t>(&value);
  if (scalar.type.code == kDLFloat) {
    // Compared as the kernel will see it, so that 0.1f is inside a range that ends at 0.1.
    const auto real = static_cast<float>(integer ? static_cast<double>(*integer) : std::get<double>(value));
    const bool unbounded = is_within<float, double>(-INFINITY, scalar) && is_within<float, double>(INFINITY, scalar);
    if (unbounded || is_within<float, double>(real, scalar)) return {std::bit_cast<uint32_t>(real), sizeof real};
  } else if (integer && (scalar.type.code == kDLUInt ? is_within<uint64_t, int64_t>(*integer, scalar)
                                                     : is_within<int64_t, int64_t>(*integer, scalar))) {
    return {static_cast<uint64_t>(*integer), scalar.type.bits / 8U};
  }
  throw Error(WEFT_INVALID_ARGUMENT, "scalar '" + scalar.name + "' of '" + plan.name + "' must be " +
                                         type_name(scalar.type) + " from " + number_text(scalar.min, scalar.type) +
                                         " to " + number_text(scalar.max, scalar.type) + ", but is " +
                                         number_text(value, scalar.type));
}

void check_count(const Plan& plan, const char* what, size_t expected, size_t given) {
  if (expected == given) return;
  throw Error(WEFT_INVALID_ARGUMENT, "'" + plan.name + "' takes " + std::to_string(expected) + " " + what +
                                         (expected == 1 ? "" : "s") + ", but was given " + std::to_string(given));
}

void read_lengths(const Plan& plan, Length::Source source, std::span<const DLTensor> tensors, Lengths& lengths) {
  for (size_t i = 0; i < plan.lengths.size(); ++i) {
    const Length& length = plan.lengths[i];
    if (length.source != source) continue;
    const Port port =
        source == Length::Source::state ? Port{plan, "state", plan.state[length.index]} : port_of(plan, length.index);
    const DLTensor& tensor = tensors[length.index];
    check_type_and_rank(port, tensor);
    if (!lengths.set(i, tensor.shape[length.axis]))
      port.reject(extent_text(tensor, length.axis) + ", but " + range_text(length));
  }
}

void read_call(const Plan& plan, std::span<const DLTensor> inputs, std::span<const Number> scalars, const Lengths& kept,
               Lengths& lengths) {
  check_count(plan, "input", plan.inputs.size(), inputs.size());
  check_count(plan, "scalar", plan.scalars.size(), scalars.size());
  for (size_t i = 0; i < plan.lengths.size(); ++i) {
    const Length& length = plan.lengths[i];
    if (length.source == Length::Source::state) lengths.set(i, kept.get(i));
    if (length.source == Length::Source::scalar) check_scalar(plan, plan.scalars[length.index], scalars[length.index]);
  }
  lengths.set_scalars(scalars);
  read_lengths(plan, Length::Source::input, inputs, lengths);
  lengths.evaluate();
  for (size_t i = 0; i < inputs.size(); ++i) check_type_and_shape(port_of(plan, i), inputs[i], lengths);
  check_next_state(plan, lengths, false);
}

const Length* find_overgrown(const Plan& plan, const Lengths& lengths, bool after_run) {
  for (const Length& length : plan.lengths) {
    if (length.source != Length::Source::state || lengths.is_computed(length.next) != after_run) continue;
    if (lengths[length.next] < length.min || lengths[length.next] > length.max) return &length;
  }
  return nullptr;
}

void check_next_state(const Plan& plan, const Lengths& lengths, bool after_run) {
  const Length* length = find_overgrown(plan, lengths, after_run);
  if (!length) return;
  throw Error(after_run ? WEFT_CHECK_FAILED : WEFT_INVALID_ARGUMENT,
              "this call would give " + Port{plan, "state", plan.state[length->index]}.name() + " an extent of " +
                  std::to_string(lengths[length->next]) + " (" + formula_text(plan, length->next) + ") on axis " +
                  std::to_string(length->axis) + ", but " + range_text(*length));
}

void CheckedArguments::read(const Plan& plan, const Arguments& arguments, const Lengths& kept) {
  read_call(plan, arguments.inputs, arguments.scalars, kept, lengths);
  check_count(plan, "output", plan.outputs.size(), arguments.outputs.size());
  read_data(plan, arguments);
}

void CheckedArguments::read_data(const Plan& plan, const Arguments& arguments) {
  const size_t inputs = plan.inputs.size();
  for (size_t i = 0; i < tensors.size(); ++i) {
    tensors[i] =
        check_tensor(port_of(plan, i), i < inputs ? arguments.inputs[i] : arguments.outputs[i - inputs], lengths);
    if (i < inputs) values[pitch_value(plan, i)] = {static_cast<uint64_t>(tensors[i].pitch), sizeof(int32_t)};
  }
  for (size_t i = 0; i < plan.scalars.size(); ++i)
    values[i] = check_scalar(plan, plan.scalars[i], arguments.scalars[i]);
  for (Formula i = 0; i < plan.terms.size(); ++i)
    values[formula_value(plan, i)] = {static_cast<uint64_t>(lengths[i]), sizeof(int32_t)};
}

}  // namespace weft::runtime
