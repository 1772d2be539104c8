#include "runtime/opencl/callers_buffer.h"

#include <algorithm>
#include <string>

namespace weft::runtime {
namespace {

Footprint footprint_of(cl_mem buffer, cl_mem_flags flags) {
  const uint64_t size = WEFT_QUERY(size_t, clGetMemObjectInfo, buffer, CL_MEM_SIZE);
  if (flags & CL_MEM_USE_HOST_PTR) {
    return {nullptr, WEFT_QUERY(uintptr_t, clGetMemObjectInfo, buffer, CL_MEM_HOST_PTR), size};
  }
  // A sub-buffer's parent is never one itself.
  cl_mem parent = WEFT_QUERY(cl_mem, clGetMemObjectInfo, buffer, CL_MEM_ASSOCIATED_MEMOBJECT);
  if (!parent) return {buffer, 0, size};
  return {parent, WEFT_QUERY(size_t, clGetMemObjectInfo, buffer, CL_MEM_OFFSET), size};
}

}  // namespace

bool Footprint::overlaps(const Footprint& other) const {
  return root == other.root && std::max(start, other.start) < std::min(start + bytes, other.start + other.bytes);
}

CallersBuffer check_buffer(const Driver& driver, const Port& port, const CheckedTensor& tensor, bool is_output) {
  auto* const buffer = static_cast<cl_mem>(tensor.data);
  cl_mem_object_type type = 0;
  if (opencl().clGetMemObjectInfo(buffer, CL_MEM_TYPE, sizeof type, &type, nullptr) != CL_SUCCESS ||
      type != CL_MEM_OBJECT_BUFFER) {
    port.reject("is on kDLOpenCL, but its data is not an OpenCL buffer");
  }
  if (WEFT_QUERY(cl_context, clGetMemObjectInfo, buffer, CL_MEM_CONTEXT) != driver.context.get()) {
    port.reject("is a buffer of another OpenCL context");
  }
  const auto flags = WEFT_QUERY(cl_mem_flags, clGetMemObjectInfo, buffer, CL_MEM_FLAGS);
  const Footprint footprint = footprint_of(buffer, flags);
  const uint64_t offset = tensor.offset, bytes = tensor.bytes;
  if (offset > footprint.bytes || bytes > footprint.bytes - offset) {
    port.reject("needs " + std::to_string(bytes) + " bytes from offset " + std::to_string(offset) +
                ", but its buffer holds " + std::to_string(footprint.bytes));
  }
  // Kernels may read an output as well as write it, and a driver may use the caller's memory however it is aligned.
  const bool is_restricted = (flags & CL_MEM_WRITE_ONLY) || (is_output && (flags & CL_MEM_READ_ONLY));
  return {footprint, offset == 0 && !is_restricted && footprint.start % buffer_alignment == 0};
}

}  // namespace weft::runtime
