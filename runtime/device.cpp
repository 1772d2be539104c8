#include "runtime/device.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "runtime/cpu/host.h"
#include "runtime/error.h"
#include "runtime/opencl/devices.h"

namespace weft::runtime {
namespace {

std::string lower_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

bool matches(const DeviceInfo& device, const std::string& selector) {
  const std::string index = std::to_string(device.index);
  // A number is an index, unless it is too long to be one, as the 740 of an Adreno is.
  if (selector.size() <= 2 && selector.find_first_not_of("0123456789") == std::string::npos) return selector == index;
  const std::string text = device.name + "\n" + device.vendor + "\n" + device.platform + "\n" + device.version;
  return lower_case(text).find(lower_case(selector)) != std::string::npos;
}

}  // namespace

bool DeviceInfo::has_extension(std::string_view extension) const {
  return std::find(extensions.begin(), extensions.end(), extension) != extensions.end();
}

std::vector<DeviceInfo> list_devices() {
  std::vector<DeviceInfo> devices;
  for (cl_device_id device : device_ids(opencl())) devices.push_back(describe_device(device));
  return devices;
}

std::string effective_selector(std::string_view selector) {
  const char* const from_environment = selector.empty() ? std::getenv("WEFT_DEVICE") : nullptr;
  return std::string(from_environment ? from_environment : selector);
}

DeviceInfo select_device(std::string_view selector) {
  const std::string wanted = effective_selector(selector);
  if (wanted == host_cpu_selector) return host_cpu();
  const std::vector<DeviceInfo> devices = list_devices();
  const DeviceInfo* best = nullptr;
  for (const DeviceInfo& device : devices) {
    if (!wanted.empty() && !matches(device, wanted)) continue;
    if (!best || device.kind < best->kind) best = &device;
  }
  if (best) return *best;
  std::string message =
      "no device matches '" + wanted + (selector.empty() ? "' (from WEFT_DEVICE)" : "'") + ". There are:";
  for (const DeviceInfo& device : devices) {
    message += "\n  " + std::to_string(device.index) + ": " + device.name + " (" + device.platform + ")";
  }
  throw Error(WEFT_INVALID_ARGUMENT, message);
}

}  // namespace weft::runtime
