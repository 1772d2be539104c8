// From what a device reports to the profile that code is compiled for.

#include <algorithm>
#include <cctype>

#include "codegen/module.h"

namespace weft::ir {
namespace {

/// "NVIDIA H100 80GB" gives "nvidia-h100-80gb".
std::string slug(const std::string& text) {
  std::string words;
  for (const unsigned char c : text) {
    if (std::isalnum(c)) {
      words += static_cast<char>(std::tolower(c));
    } else if (!words.empty() && words.back() != '-') {
      words += '-';
    }
  }
  if (words.ends_with('-')) words.pop_back();
  return words;
}

std::optional<Target> built_in_profile(const runtime::DeviceInfo& device) {
  const std::string words = "-" + slug(device.name + " " + device.version) + "-";
  for (const auto& [sign, name] : {std::pair{"-nvidia-h100-", "nvidia-h100"},
                                   {"-nvidia-h200-", "nvidia-h100"},
                                   {"-adreno-tm-740-", "adreno-740"},
                                   {"-mali-g610-", "mali-g610"},
                                   {"-mali-t760-", "mali-t760"}}) {
    if (words.find(sign) != std::string::npos) return Target::named(name);
  }
  return std::nullopt;
}

/// The device's limits, with guesses for the figures that OpenCL does not report.
Target reported_profile(const runtime::DeviceInfo& device) {
  Target target;
  target.name = "device-" + slug(device.name);
  // An Adreno has its model in its version, and one name for all.
  if (const size_t model = device.version.find("Adreno"); model != std::string::npos) {
    target.name = "device-" + slug(device.version.substr(model));
  }
  target.opencl_version = device.opencl_c_version >= 120 ? 120 : 110;
  if (device.has_extension("cl_khr_fp16")) target.extensions = {"cl_khr_fp16"};
  target.max_threads = static_cast<int>(device.max_threads);
  target.local_bytes = static_cast<int64_t>(device.local_bytes);
  target.constant_bytes = static_cast<int64_t>(device.constant_bytes);
  target.max_constant_arguments = static_cast<int>(device.max_constant_arguments);
  target.max_arguments = std::min<int>(target.max_arguments, static_cast<int>(device.max_argument_bytes / 8));
  target.compute_units = std::max(1, static_cast<int>(device.compute_units));
  target.memory_bytes_per_cycle = 6 * target.compute_units;
  if (device.wave_size != 0) {  // which only desktop GPUs give
    target.wave_size = static_cast<int>(device.wave_size);
    target.registers_per_thread = 255;
    target.fast_local_memory = device.dedicated_local_memory;
  } else if (device.kind != runtime::DeviceKind::gpu) {
    target.wave_size = 8;
    target.lanes_per_unit = 16;
    target.threads_per_unit = 256;
  }
  return target;
}

}  // namespace

Target target_of(const runtime::DeviceInfo& device) {
  const Target reported = reported_profile(device);
  Target target = built_in_profile(device).value_or(reported);
  // Where a driver offers less than the built-in profile says, the driver is right.
  target.opencl_version =
      std::min<int>(target.opencl_version, device.opencl_version >= 300 ? 300 : reported.opencl_version);
  std::erase_if(target.extensions, [&](const std::string& extension) { return !device.has_extension(extension); });
  target.max_threads = std::min(target.max_threads, reported.max_threads);
  target.local_bytes = std::min(target.local_bytes, reported.local_bytes);
  target.constant_bytes = std::min(target.constant_bytes, reported.constant_bytes);
  target.max_constant_arguments = std::min(target.max_constant_arguments, reported.max_constant_arguments);
  target.max_arguments = std::min(target.max_arguments, reported.max_arguments);
  return target;
}

}  // namespace weft::ir
