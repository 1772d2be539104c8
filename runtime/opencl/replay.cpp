#include "runtime/opencl/replay.h"

#include <algorithm>
#include <optional>

#include "runtime/error.h"

namespace weft::runtime {
namespace {

// Declared here, as the system's headers may be of any version of the extension, or older than it.
using Create = void* (*)(cl_uint, const cl_command_queue*, const cl_ulong*, cl_int*);
using Record = cl_int (*)(void*, cl_command_queue, const cl_ulong*, cl_kernel, cl_uint, const size_t*, const size_t*,
                          const size_t*, cl_uint, const cl_uint*, cl_uint*, void**);
using FinalizeOrRelease = cl_int (*)(void*);
using Enqueue = cl_int (*)(cl_uint, cl_command_queue*, void*, cl_uint, const cl_event*, cl_event*);

struct NameVersion {
  cl_uint version;  // the major, minor and patch numbers, in 10, 10 and 12 bits
  char name[64];
};
constexpr cl_device_info extensions_with_version = 0x1060;
constexpr cl_uint first_known_version = 9 << 12;
constexpr cl_uint last_known_version = 9 << 12 | 8;

void* find_function(const Driver& driver, const char* name) {
  const auto platform = WEFT_QUERY(cl_platform_id, clGetDeviceInfo, driver.device, CL_DEVICE_PLATFORM);
  void* const function = opencl().clGetExtensionFunctionAddressForPlatform(platform, name);
  if (function == nullptr) throw Error(WEFT_DRIVER_ERROR, std::string("the driver lacks ") + name);
  return function;
}

}  // namespace

bool has_known_command_buffers(cl_device_id device) {
  const OpenCl& cl = opencl();
  size_t size = 0;
  // Only OpenCL 3.0 and cl_khr_extended_versioning tell the versions of extensions.
  if (cl.clGetExtensionFunctionAddressForPlatform == nullptr ||
      cl.clGetDeviceInfo(device, extensions_with_version, 0, nullptr, &size) != CL_SUCCESS) {
    return false;
  }
  std::vector<NameVersion> extensions(size / sizeof(NameVersion));
  if (cl.clGetDeviceInfo(device, extensions_with_version, extensions.size() * sizeof(NameVersion), extensions.data(),
                         nullptr) != CL_SUCCESS) {
    return false;
  }
  return std::any_of(extensions.begin(), extensions.end(), [](const NameVersion& extension) {
    return std::string_view(extension.name) == "cl_khr_command_buffer" && extension.version >= first_known_version &&
           extension.version <= last_known_version;
  });
}

Replay::Replay(const Driver& driver, std::span<const ReadyLaunch> launches)
    : enqueue_(find_function(driver, "clEnqueueCommandBufferKHR")) {
  const auto create = reinterpret_cast<Create>(find_function(driver, "clCreateCommandBufferKHR"));
  const auto record = reinterpret_cast<Record>(find_function(driver, "clCommandNDRangeKernelKHR"));
  const auto finalize = reinterpret_cast<FinalizeOrRelease>(find_function(driver, "clFinalizeCommandBufferKHR"));
  const auto release = reinterpret_cast<FinalizeOrRelease>(find_function(driver, "clReleaseCommandBufferKHR"));

  cl_command_queue queue = driver.queue.get();
  cl_int status = CL_SUCCESS;
  void* const buffer = create(1, &queue, nullptr, &status);
  check(status, "clCreateCommandBufferKHR");
  buffer_.reset(buffer, [release](void* object) {
    if (!is_process_exiting()) release(object);
  });
  // Each waits for the one before, as the early versions do not promise the order of an in-order queue.
  std::optional<cl_uint> before;
  for (const ReadyLaunch& launch : launches) {
    if (launch.global_size == 0) continue;
    cl_uint point = 0;
    check(record(buffer, nullptr, nullptr, launch.kernel.get(), 1, nullptr, &launch.global_size, &launch.local_size,
                 before ? 1 : 0, before ? &*before : nullptr, &point, nullptr),
          "clCommandNDRangeKernelKHR");
    before = point;
  }
  check(finalize(buffer), "clFinalizeCommandBufferKHR");
}

bool Replay::enqueue() const {
  const cl_int status = reinterpret_cast<Enqueue>(enqueue_)(0, nullptr, buffer_.get(), 0, nullptr, nullptr);
  if (status != CL_INVALID_OPERATION) check(status, "clEnqueueCommandBufferKHR");
  return status == CL_SUCCESS;
}

}  // namespace weft::runtime
