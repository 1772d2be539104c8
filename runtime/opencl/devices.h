// What a driver says of its devices.
#pragma once

#include "runtime/device.h"
#include "runtime/opencl/api.h"

namespace weft::runtime {

DeviceInfo describe_device(cl_device_id device);

}  // namespace weft::runtime
