#include "tests/support/opencl_shim.h"

#define CL_TARGET_OPENCL_VERSION 110
#include <CL/cl.h>
#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

namespace weft::testing {

Shim& shim() {
  static Shim state;
  return state;
}

}  // namespace weft::testing

namespace {

using weft::testing::shim;

template <class Function>
Function real(const char* name) {
  if (shim().faults.abort_on_call) {
    std::fprintf(stderr, "shim: %s was called when no call was allowed\n", name);
    std::abort();
  }
  static void* const library = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
  return reinterpret_cast<Function>(dlsym(library, name));
}

bool must_fail(const char* name) {
  auto& faults = shim().faults;
  if (faults.failing_call && std::strcmp(faults.failing_call, name) == 0) return true;
  return faults.failing_countdown > 0 && --faults.failing_countdown == 0;
}

template <class Function, class... Arguments>
cl_int forward(const char* name, Arguments... arguments) {
  return must_fail(name) ? shim().faults.failing_status : real<Function>(name)(arguments...);
}

void count_creation() {
  ++shim().live_objects;
  ++shim().created_objects;
}

template <class Function, class... Arguments>
auto create(const char* name, cl_int* status, Arguments... arguments) {
  *status = shim().faults.failing_status;
  const auto object = must_fail(name) ? nullptr : real<Function>(name)(arguments..., status);
  if (object) count_creation();
  return object;
}

cl_int count_retain(cl_int status) {
  if (status == CL_SUCCESS) ++shim().live_objects;
  return status;
}

cl_int answer(const void* value, size_t size, void* result, size_t* result_size) {
  if (result) std::memcpy(result, value, size);
  if (result_size) *result_size = size;
  return CL_SUCCESS;
}

/// Whether the program demands a group above the limit for builds.
bool demands_too_many_threads(cl_program program) {
  size_t size = 0;
  clGetProgramInfo(program, CL_PROGRAM_SOURCE, 0, nullptr, &size);
  std::string source(size, '\0');
  clGetProgramInfo(program, CL_PROGRAM_SOURCE, size, source.data(), nullptr);
  const std::string demand = "reqd_work_group_size(";
  if (source.find("#define " + demand) != std::string::npos) return false;
  for (size_t at = 0; (at = source.find(demand, at)) != std::string::npos;) {
    if (std::strtoul(&source[at += demand.size()], nullptr, 10) > shim().faults.build_threads) return true;
  }
  return false;
}

}  // namespace

#define FORWARD(name, ...) forward<decltype(&name)>(#name, __VA_ARGS__)
#define CREATE(name, ...) create<decltype(&name)>(#name, status, __VA_ARGS__)
#define DEFINE_RELEASE(name, Type)               \
  cl_int name(Type object) {                     \
    --shim().live_objects;                       \
    return real<decltype(&name)>(#name)(object); \
  }
#define DEFINE_QUERY(name, Type)                                                         \
  cl_int name(Type object, cl_uint what, size_t size, void* value, size_t* value_size) { \
    return FORWARD(name, object, what, size, value, value_size);                         \
  }

DEFINE_RELEASE(clReleaseContext, cl_context)
DEFINE_RELEASE(clReleaseCommandQueue, cl_command_queue)
DEFINE_RELEASE(clReleaseMemObject, cl_mem)
DEFINE_RELEASE(clReleaseProgram, cl_program)
DEFINE_RELEASE(clReleaseKernel, cl_kernel)
DEFINE_RELEASE(clReleaseEvent, cl_event)
DEFINE_QUERY(clGetPlatformInfo, cl_platform_id)
DEFINE_QUERY(clGetCommandQueueInfo, cl_command_queue)
DEFINE_QUERY(clGetMemObjectInfo, cl_mem)
DEFINE_QUERY(clGetProgramInfo, cl_program)
DEFINE_QUERY(clGetEventInfo, cl_event)
DEFINE_QUERY(clGetEventProfilingInfo, cl_event)

cl_int clGetPlatformIDs(cl_uint size, cl_platform_id* platforms, cl_uint* count) {
  return FORWARD(clGetPlatformIDs, size, platforms, count);
}

cl_int clGetDeviceIDs(cl_platform_id platform, cl_device_type type, cl_uint size, cl_device_id* devices,
                      cl_uint* count) {
  return FORWARD(clGetDeviceIDs, platform, type, size, devices, count);
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info what, size_t size, void* value, size_t* value_size) {
  const auto& faults = shim().faults;
  if (what == CL_DRIVER_VERSION && faults.driver_version) {
    return answer(faults.driver_version, std::strlen(faults.driver_version) + 1, value, value_size);
  }
  if (what == CL_DEVICE_MAX_WORK_GROUP_SIZE && faults.device_threads) {
    return answer(&faults.device_threads, sizeof(size_t), value, value_size);
  }
  if (const cl_ulong bytes = faults.buffer_bytes; what == CL_DEVICE_MAX_MEM_ALLOC_SIZE && bytes) {
    return answer(&bytes, sizeof bytes, value, value_size);
  }
  return FORWARD(clGetDeviceInfo, device, what, size, value, value_size);
}

cl_context clCreateContext(const cl_context_properties* properties, cl_uint count, const cl_device_id* devices,
                           void(CL_CALLBACK* notify)(const char*, const void*, size_t, void*), void* user,
                           cl_int* status) {
  return CREATE(clCreateContext, properties, count, devices, notify, user);
}

cl_command_queue clCreateCommandQueue(cl_context context, cl_device_id device, cl_command_queue_properties properties,
                                      cl_int* status) {
  return CREATE(clCreateCommandQueue, context, device, properties);
}

cl_int clRetainContext(cl_context context) { return count_retain(FORWARD(clRetainContext, context)); }
cl_int clRetainCommandQueue(cl_command_queue queue) { return count_retain(FORWARD(clRetainCommandQueue, queue)); }

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void* host, cl_int* status) {
  if (shim().faults.buffer_bytes && size > shim().faults.buffer_bytes) {
    *status = CL_INVALID_BUFFER_SIZE;
    return nullptr;
  }
  return CREATE(clCreateBuffer, context, flags, size, host);
}

cl_mem clCreateSubBuffer(cl_mem parent, cl_mem_flags flags, cl_buffer_create_type type, const void* region,
                         cl_int* status) {
  return CREATE(clCreateSubBuffer, parent, flags, type, region);
}

cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char** texts, const size_t* sizes,
                                     cl_int* status) {
  ++shim().source_programs;
  return CREATE(clCreateProgramWithSource, context, count, texts, sizes);
}

cl_program clCreateProgramWithBinary(cl_context context, cl_uint count, const cl_device_id* devices,
                                     const size_t* sizes, const unsigned char** binaries, cl_int* statuses,
                                     cl_int* status) {
  ++shim().binary_programs;
  return CREATE(clCreateProgramWithBinary, context, count, devices, sizes, binaries, statuses);
}

cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id* devices, const char* options,
                      void(CL_CALLBACK* notify)(cl_program, void*), void* user) {
  if (shim().faults.build_threads && demands_too_many_threads(program)) return CL_BUILD_PROGRAM_FAILURE;
  return FORWARD(clBuildProgram, program, count, devices, options, notify, user);
}

cl_int clGetProgramBuildInfo(cl_program program, cl_device_id device, cl_program_build_info what, size_t size,
                             void* value, size_t* value_size) {
  return FORWARD(clGetProgramBuildInfo, program, device, what, size, value, value_size);
}

cl_kernel clCreateKernel(cl_program program, const char* name, cl_int* status) {
  return CREATE(clCreateKernel, program, name);
}

cl_int clSetKernelArg(cl_kernel kernel, cl_uint index, size_t size, const void* value) {
  ++shim().arguments_set;
  return FORWARD(clSetKernelArg, kernel, index, size, value);
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info what, size_t size,
                                void* value, size_t* value_size) {
  const size_t limit =
      std::max({shim().faults.launch_threads, shim().faults.build_threads, shim().faults.kernel_threads});
  if (what == CL_KERNEL_WORK_GROUP_SIZE && limit) return answer(&limit, sizeof limit, value, value_size);
  return FORWARD(clGetKernelWorkGroupInfo, kernel, device, what, size, value, value_size);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t* offset,
                              const size_t* global, const size_t* local, cl_uint count, const cl_event* after,
                              cl_event* event) {
  if (shim().faults.launch_threads && local[0] > shim().faults.launch_threads) return shim().faults.launch_status;
  ++shim().launches;
  const cl_int status =
      FORWARD(clEnqueueNDRangeKernel, queue, kernel, rank, offset, global, local, count, after, event);
  if (status == CL_SUCCESS && event) count_creation();
  return status;
}

cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset, size_t size,
                           void* host, cl_uint count, const cl_event* after, cl_event* event) {
  shim().waits += blocking;
  const cl_int status = FORWARD(clEnqueueReadBuffer, queue, buffer, blocking, offset, size, host, count, after, event);
  if (status == CL_SUCCESS && event) count_creation();
  return status;
}

cl_int clEnqueueWriteBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset, size_t size,
                            const void* host, cl_uint count, const cl_event* after, cl_event* event) {
  shim().waits += blocking;
  return FORWARD(clEnqueueWriteBuffer, queue, buffer, blocking, offset, size, host, count, after, event);
}

cl_int clEnqueueCopyBuffer(cl_command_queue queue, cl_mem from, cl_mem to, size_t from_offset, size_t to_offset,
                           size_t size, cl_uint count, const cl_event* after, cl_event* event) {
  return FORWARD(clEnqueueCopyBuffer, queue, from, to, from_offset, to_offset, size, count, after, event);
}

void* clEnqueueMapBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, cl_map_flags flags, size_t offset,
                         size_t size, cl_uint count, const cl_event* after, cl_event* event, cl_int* status) {
  shim().waits += blocking;
  return CREATE(clEnqueueMapBuffer, queue, buffer, blocking, flags, offset, size, count, after, event);
}

cl_int clEnqueueUnmapMemObject(cl_command_queue queue, cl_mem buffer, void* mapped, cl_uint count,
                               const cl_event* after, cl_event* event) {
  --shim().live_objects;
  return real<decltype(&clEnqueueUnmapMemObject)>("clEnqueueUnmapMemObject")(queue, buffer, mapped, count, after,
                                                                             event);
}

cl_event clCreateUserEvent(cl_context context, cl_int* status) { return CREATE(clCreateUserEvent, context); }

cl_int clSetUserEventStatus(cl_event event, cl_int state) { return FORWARD(clSetUserEventStatus, event, state); }

cl_int clFlush(cl_command_queue queue) {
  ++shim().flushes;
  return FORWARD(clFlush, queue);
}

cl_int clFinish(cl_command_queue queue) {
  ++shim().waits;
  // The queue drains even if the call is to fail, as it would on a real device that has given up.
  const cl_int status = real<decltype(&clFinish)>("clFinish")(queue);
  return must_fail("clFinish") ? shim().faults.failing_status : status;
}
