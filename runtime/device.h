// The devices of this machine, and how one is chosen.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weft::runtime {

enum class DeviceKind : uint8_t { gpu, cpu, other };

struct DeviceInfo {
  uint32_t index = 0;  // in list_devices()
  DeviceKind kind = DeviceKind::other;
  std::string name;
  std::string vendor;
  std::string platform;
  std::string version;  // as the driver gives it: an Adreno tells its model only here
  std::string driver_version;
  uint32_t opencl_version = 0;    // 300 for OpenCL 3.0
  uint32_t opencl_c_version = 0;  // 120 for OpenCL C 1.2
  std::vector<std::string> extensions;

  uint32_t compute_units = 0;
  uint32_t clock_mhz = 0;
  uint32_t wave_size = 0;    // 0 if the driver does not say
  uint32_t max_threads = 0;  // in a one-dimensional group
  uint32_t address_bits = 0;
  uint32_t max_argument_bytes = 0;
  uint32_t max_constant_arguments = 0;
  uint64_t local_bytes = 0;
  bool dedicated_local_memory = false;  // false where local memory is really global
  uint64_t constant_bytes = 0;
  uint64_t global_bytes = 0;
  uint64_t max_buffer_bytes = 0;
  uint64_t cache_bytes = 0;
  bool unified_memory = false;
  uint64_t max_image_width = 0;  // both 0 without images
  uint64_t max_image_height = 0;
  bool can_replay = false;           // has a version of cl_khr_command_buffer that we know
  bool rounds_half_to_even = false;  // has cl_khr_fp16, and not the kind that rounds towards zero
  uint32_t compute_capability = 0;   // 86 for NVIDIA's 8.6; 0 for other makers

  bool has_extension(std::string_view extension) const;
};

/// Every device of every platform. Throws Error (WEFT_NO_DEVICE), with what was tried, if there is none.
std::vector<DeviceInfo> list_devices();

/// `selector` is an index, or text found in the device's name, vendor or platform, in any case. If it is empty,
/// WEFT_DEVICE is used; failing that the first GPU, else the first device. No match is a WEFT_INVALID_ARGUMENT.
/// "cpu" is the host's own processor (runtime/cpu/host.h), which is no OpenCL device.
DeviceInfo select_device(std::string_view selector = {});
/// `selector`, or if that is empty, WEFT_DEVICE.
std::string effective_selector(std::string_view selector);

}  // namespace weft::runtime
