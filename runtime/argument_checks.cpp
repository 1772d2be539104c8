#include "runtime/argument_checks.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "runtime/error.h"

namespace weft::runtime {
namespace {

constexpr int max_plausible_rank = 64;

void check_type_and_shape(const Port& port, const DLTensor& tensor) {
  if (tensor.ndim < 0 || tensor.ndim > max_plausible_rank || (tensor.ndim > 0 && !tensor.shape)) {
    port.reject("has no valid shape: ndim is " + std::to_string(tensor.ndim) +
                (tensor.shape ? "" : " and shape is null"));
  }
  const std::span<const int64_t> shape(tensor.shape, tensor.ndim);
  const TensorInfo& info = port.info;
  if (tensor.dtype.code != info.type.code || tensor.dtype.bits != info.type.bits || tensor.dtype.lanes != 1 ||
      !std::equal(shape.begin(), shape.end(), info.shape.begin(), info.shape.end())) {
    port.reject("must be " + shape_text(info.shape) + " " + type_name(info.type) + ", but is " + shape_text(shape) +
                " " + type_name(tensor.dtype));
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

struct Layout {
  uint64_t bytes = 0;
  int32_t pitch = 0;  // in elements; 0 if none is declared
};

Layout check_tensor(const Port& port, const DLTensor& tensor) {
  check_type_and_shape(port, tensor);
  // Read as an int, since a newer DLPack has devices that this enumeration lacks.
  if (const auto device = std::bit_cast<int>(tensor.device.device_type); device != kDLCPU && device != kDLOpenCL) {
    port.reject("must be on kDLCPU or kDLOpenCL, but its device type is " + std::to_string(device));
  }
  if (dense_bytes(port.info) == 0) return {};
  if (!tensor.data) port.reject("has null data");

  Layout layout;
  int64_t stride = 1;
  int64_t last_element = 0;
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    if (port.info.pitch && axis == port.info.pitch->axis) stride = layout.pitch = read_pitch(port, tensor, stride);
    if (tensor.strides && tensor.shape[axis] != 1 && tensor.strides[axis] != stride) {
      port.reject("must have a stride of " + std::to_string(stride) + " elements on axis " + std::to_string(axis) +
                  ", but has " + std::to_string(tensor.strides[axis]) +
                  (port.info.pitch ? "" : "; its definition declares no run-time pitch"));
    }
    last_element += (tensor.shape[axis] - 1) * stride;
    stride *= tensor.shape[axis];
  }
  layout.bytes = (last_element + 1) * (tensor.dtype.bits / 8);
  return layout;
}

}  // namespace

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

void CheckedArguments::read(const Plan& plan, const Arguments& arguments) {
  const size_t inputs = plan.inputs.size();
  check_count(plan, "input", inputs, arguments.inputs.size());
  check_count(plan, "output", plan.outputs.size(), arguments.outputs.size());
  check_count(plan, "scalar", plan.scalars.size(), arguments.scalars.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    const DLTensor& tensor = i < inputs ? arguments.inputs[i] : arguments.outputs[i - inputs];
    const Layout layout = check_tensor(port_of(plan, i), tensor);
    tensors[i] = {tensor.data, tensor.byte_offset, layout.bytes, tensor.device.device_type == kDLOpenCL};
    if (i < inputs) values[pitch_value(plan, i)] = {static_cast<uint64_t>(layout.pitch), sizeof layout.pitch};
  }
  for (size_t i = 0; i < plan.scalars.size(); ++i)
    values[i] = check_scalar(plan, plan.scalars[i], arguments.scalars[i]);
}

}  // namespace weft::runtime
