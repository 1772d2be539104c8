#pragma once

#include "runtime/device.h"
#include "weft/target.h"

namespace weft::ir {

/// `target`, less the extensions and intrinsics that the device lacks, and within the device's limits.
Target fitted_to(Target target, const runtime::DeviceInfo& device);

}  // namespace weft::ir
