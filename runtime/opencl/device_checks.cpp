#include "runtime/opencl/device_checks.h"
#include "runtime/opencl/deferred_ptx.h"

#include <limits>
#include <string>

#include "runtime/error.h"
#include "runtime/opencl/program.h"

namespace weft::runtime {

void check_device(const Context& context, const Plan& plan) {
  const DeviceInfo& device = context.device();
  const auto refuse = [&](const std::string& need) {
    throw Error(WEFT_UNSUPPORTED_DEVICE, "'" + plan.name + "' was compiled for target '" + plan.target +
                                             "' and needs " + need + ", which " + device.name +
                                             " lacks. Compile it for this device, or for the target 'opencl'");
  };
  // An OpenCL 3.0 device takes OpenCL C 3.0, though it reports the newest version of which it has every feature.
  const uint32_t version = plan.requirements.opencl_c_version;
  if (version > device.opencl_c_version && !(version == 300 && device.opencl_version >= 300)) {
    refuse("OpenCL C " + std::to_string(version / 100) + "." + std::to_string(version / 10 % 10));
  }
  for (const std::string& extension : plan.requirements.extensions) {
    if (!device.has_extension(extension)) refuse(extension);
  }
  for (const Image& image : plan.images) {
    if (image.width > device.max_image_width || image.height > device.max_image_height) {
      refuse("images of " + std::to_string(image.width) + "x" + std::to_string(image.height) + " texels");
    }
  }
  for (const Kernel& kernel : plan.kernels) {
    if (kernel.threads > device.max_threads) {
      throw_group_size_error(context, plan, kernel, device.max_threads,
                             "its limit is " + std::to_string(device.max_threads));
    }
    if (has_deferred_ptx(kernel.source)) {
      if (device.compute_capability != deferred_ptx_capability) refuse("Hopper's instructions for " + describe(kernel));
    } else if (kernel.local_bytes > device.local_bytes) {
      refuse(std::to_string(kernel.local_bytes) + " bytes of local memory for " + describe(kernel));
    }
    if (kernel.groups * kernel.threads > std::numeric_limits<size_t>::max()) {
      refuse("64-bit sizes for " + describe(kernel));
    }
  }
}

}  // namespace weft::runtime
