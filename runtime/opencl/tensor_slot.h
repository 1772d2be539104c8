#pragma once

#include <cstdint>
#include <vector>

#include "runtime/argument_checks.h"
#include "runtime/opencl/callers_buffer.h"
#include "runtime/opencl/launches.h"

namespace weft::runtime {

/// An input or an output, and where the kernels find it: in the caller's buffer, or else in a copy of our own.
class TensorSlot {
 public:
  TensorSlot(const Driver& driver, const Port& port, bool is_output);

  void add_use(Launches::Use use) { uses_.push_back(use); }

  /// Takes the caller's tensor, if it is on the host or in a buffer that holds it. Queues nothing.
  void accept(const CheckedTensor& tensor);
  /// Gives up working in place if the two share memory.
  void keep_apart_from(const TensorSlot& other);
  void point_kernels_here(Launches& launches);
  void shorten(uint64_t bytes) { tensor_.bytes = bytes; }

  /// Both only queue, and do nothing for a tensor that is used in place.
  void copy_in() const;
  void copy_out() const;

  cl_mem buffer() const { return in_place_ ? callers_buffer() : own_.get(); }
  uint64_t bytes() const { return tensor_.bytes; }

 private:
  cl_mem callers_buffer() const { return static_cast<cl_mem>(tensor_.data); }
  void resize(uint64_t bytes);
  void check(cl_int status, const char* call) const;

  const Driver& driver_;
  Port port_;
  bool is_output_;
  std::vector<Launches::Use> uses_;
  Handle<cl_mem> own_;
  uint64_t own_bytes_ = 0;
  bool own_is_set_ = false;  // as the kernels' argument

  CheckedTensor tensor_;
  Footprint footprint_;  // empty unless it is on the device
  bool in_place_ = false;
};

}  // namespace weft::runtime
