#include "runtime/opencl/devices.h"

#include <algorithm>
#include <cstdio>

#include "runtime/opencl/replay.h"

namespace weft::runtime {
namespace {

constexpr cl_device_info capability_major_nv = 0x4000;
constexpr cl_device_info capability_minor_nv = 0x4001;
constexpr cl_device_info warp_size_nv = 0x4003;
constexpr cl_device_info wavefront_width_amd = 0x4043;
constexpr cl_device_info half_fp_config = 0x1033;

template <class T>
T ask(cl_device_id device, cl_device_info what) {
  return WEFT_QUERY(T, clGetDeviceInfo, device, what);
}

/// 120 for "OpenCL C 1.2 anything".
uint32_t parse_version(const std::string& text) {
  unsigned major = 1;
  unsigned minor = 0;
  std::sscanf(text.c_str(), "%*[^0-9]%u.%u", &major, &minor);
  return 100 * major + 10 * minor;
}

std::vector<std::string> split_words(const std::string& text) {
  std::vector<std::string> words;
  for (size_t end = 0, start = 0; (start = text.find_first_not_of(' ', end)) != std::string::npos;) {
    end = text.find(' ', start);
    words.push_back(text.substr(start, end - start));
  }
  return words;
}

uint32_t max_threads(cl_device_id device) {
  std::vector<size_t> extents(ask<cl_uint>(device, CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS));
  check(opencl().clGetDeviceInfo(device, CL_DEVICE_MAX_WORK_ITEM_SIZES, extents.size() * sizeof(size_t), extents.data(),
                                 nullptr),
        "clGetDeviceInfo");
  return std::min(extents.at(0), ask<size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE));
}

}  // namespace

DeviceInfo describe_device(cl_device_id device) {
  DeviceInfo info;
  const std::vector<cl_device_id> all = device_ids(opencl());
  info.index = std::find(all.begin(), all.end(), device) - all.begin();
  const auto type = ask<cl_device_type>(device, CL_DEVICE_TYPE);
  // A simulator claims every type at once, and should not be the default beside a real GPU.
  if (!(type & CL_DEVICE_TYPE_GPU) != !(type & CL_DEVICE_TYPE_CPU)) {
    info.kind = type & CL_DEVICE_TYPE_GPU ? DeviceKind::gpu : DeviceKind::cpu;
  }
  info.name = ask<std::string>(device, CL_DEVICE_NAME);
  info.vendor = ask<std::string>(device, CL_DEVICE_VENDOR);
  info.platform =
      WEFT_QUERY(std::string, clGetPlatformInfo, ask<cl_platform_id>(device, CL_DEVICE_PLATFORM), CL_PLATFORM_NAME);
  info.version = ask<std::string>(device, CL_DEVICE_VERSION);
  info.driver_version = ask<std::string>(device, CL_DRIVER_VERSION);
  info.opencl_version = parse_version(info.version);
  info.opencl_c_version = parse_version(ask<std::string>(device, CL_DEVICE_OPENCL_C_VERSION));
  info.extensions = split_words(ask<std::string>(device, CL_DEVICE_EXTENSIONS));

  info.compute_units = ask<cl_uint>(device, CL_DEVICE_MAX_COMPUTE_UNITS);
  info.clock_mhz = ask<cl_uint>(device, CL_DEVICE_MAX_CLOCK_FREQUENCY);
  if (info.has_extension("cl_nv_device_attribute_query") || info.has_extension("cl_amd_device_attribute_query")) {
    const cl_device_info what = info.has_extension("cl_nv_device_attribute_query") ? warp_size_nv : wavefront_width_amd;
    // Unchecked, as a vendor's CPU device may refuse it; the size then stays unknown.
    opencl().clGetDeviceInfo(device, what, sizeof info.wave_size, &info.wave_size, nullptr);
  }
  if (info.has_extension("cl_nv_device_attribute_query")) {
    cl_uint major = 0;
    cl_uint minor = 0;
    opencl().clGetDeviceInfo(device, capability_major_nv, sizeof major, &major, nullptr);
    opencl().clGetDeviceInfo(device, capability_minor_nv, sizeof minor, &minor, nullptr);
    info.compute_capability = 10 * major + minor;
  }
  info.max_threads = max_threads(device);
  info.address_bits = ask<cl_uint>(device, CL_DEVICE_ADDRESS_BITS);
  info.max_argument_bytes = ask<size_t>(device, CL_DEVICE_MAX_PARAMETER_SIZE);
  info.max_constant_arguments = ask<cl_uint>(device, CL_DEVICE_MAX_CONSTANT_ARGS);
  info.local_bytes = ask<cl_ulong>(device, CL_DEVICE_LOCAL_MEM_SIZE);
  info.dedicated_local_memory = ask<cl_device_local_mem_type>(device, CL_DEVICE_LOCAL_MEM_TYPE) == CL_LOCAL;
  info.constant_bytes = ask<cl_ulong>(device, CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE);
  info.global_bytes = ask<cl_ulong>(device, CL_DEVICE_GLOBAL_MEM_SIZE);
  info.max_buffer_bytes = ask<cl_ulong>(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
  info.cache_bytes = ask<cl_ulong>(device, CL_DEVICE_GLOBAL_MEM_CACHE_SIZE);
  // Unchecked, as drivers from OpenCL 2.0 on need not answer.
  cl_bool unified = CL_FALSE;
  opencl().clGetDeviceInfo(device, CL_DEVICE_HOST_UNIFIED_MEMORY, sizeof unified, &unified, nullptr);
  info.unified_memory = unified;
  if (ask<cl_bool>(device, CL_DEVICE_IMAGE_SUPPORT)) {
    info.max_image_width = ask<size_t>(device, CL_DEVICE_IMAGE2D_MAX_WIDTH);
    info.max_image_height = ask<size_t>(device, CL_DEVICE_IMAGE2D_MAX_HEIGHT);
  }
  info.can_replay = info.has_extension("cl_khr_command_buffer") && has_known_command_buffers(device);
  cl_device_fp_config halves = 0;
  if (info.has_extension("cl_khr_fp16"))
    opencl().clGetDeviceInfo(device, half_fp_config, sizeof halves, &halves, nullptr);
  info.rounds_half_to_even = (halves & CL_FP_ROUND_TO_NEAREST) != 0;
  return info;
}

}  // namespace weft::runtime
