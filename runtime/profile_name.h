// Which target stands for which OpenCL device.
#pragma once

#include <string>
#include <string_view>

#include "runtime/device.h"

namespace weft::runtime {

/// The words of its name and version, in lower case and with a hyphen on each side: "-nvidia-h100-80gb-opencl-3-0-".
std::string words_of(const DeviceInfo& device);

/// The name of the device's built-in profile, such as "adreno-740". Where it has none, "device-" and its own name.
std::string profile_name(const DeviceInfo& device);
bool is_built_in_profile(std::string_view name);
/// Whether a target of that name is meant for one model of device, unlike "opencl".
bool names_one_device(std::string_view target);

}  // namespace weft::runtime
