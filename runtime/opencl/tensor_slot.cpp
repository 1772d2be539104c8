#include "runtime/opencl/tensor_slot.h"

namespace weft::runtime {

TensorSlot::TensorSlot(const Driver& driver, const Port& port, bool is_output)
    : driver_(driver), port_(port), is_output_(is_output) {
  resize(dense_bytes(port.info));
}

void TensorSlot::resize(uint64_t bytes) {
  own_ = create_buffer(driver_, bytes, port_.name());
  own_bytes_ = bytes;
  own_is_set_ = false;
}

void TensorSlot::check(cl_int status, const char* call) const {
  if (status != CL_SUCCESS) throw_driver_error(status, call, port_.name());
}

void TensorSlot::accept(const CheckedTensor& tensor) {
  const CallersBuffer buffer =
      tensor.on_device && tensor.bytes > 0 ? check_buffer(driver_, port_, tensor, is_output_) : CallersBuffer{};
  tensor_ = tensor;
  footprint_ = buffer.footprint;
  in_place_ = buffer.suits_kernels;
}

void TensorSlot::keep_apart_from(const TensorSlot& other) {
  if (&other != this && other.footprint_.overlaps(footprint_)) in_place_ = false;
}

void TensorSlot::point_kernels_here(Launches& launches) {
  // Only rows that are padded more than ever before get here.
  if (!in_place_ && bytes() > own_bytes_) resize(bytes());
  // A caller's buffer is set every time: a new one may have the handle of one that was released.
  if (!in_place_ && own_is_set_) return;
  own_is_set_ = false;
  launches.set_buffer(uses_, buffer());
  own_is_set_ = !in_place_;
}

void TensorSlot::copy_in() const {
  if (in_place_ || bytes() == 0) return;
  cl_command_queue queue = driver_.queue.get();
  if (tensor_.on_device) {
    check(opencl().clEnqueueCopyBuffer(queue, callers_buffer(), own_.get(), tensor_.offset, 0, bytes(), 0, nullptr,
                                       nullptr),
          "clEnqueueCopyBuffer");
  } else {
    check(opencl().clEnqueueWriteBuffer(queue, own_.get(), CL_FALSE, 0, bytes(), tensor_.host_address(), 0, nullptr,
                                        nullptr),
          "clEnqueueWriteBuffer");
  }
}

void TensorSlot::copy_out() const {
  if (in_place_ || bytes() == 0) return;
  cl_command_queue queue = driver_.queue.get();
  if (tensor_.on_device) {
    check(opencl().clEnqueueCopyBuffer(queue, own_.get(), callers_buffer(), 0, tensor_.offset, bytes(), 0, nullptr,
                                       nullptr),
          "clEnqueueCopyBuffer");
  } else {
    check(opencl().clEnqueueReadBuffer(queue, own_.get(), CL_FALSE, 0, bytes(), tensor_.host_address(), 0, nullptr,
                                       nullptr),
          "clEnqueueReadBuffer");
  }
}

}  // namespace weft::runtime
