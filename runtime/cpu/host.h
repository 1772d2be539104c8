// This machine's own processor, as a device.
#pragma once

#include <string_view>

#include "runtime/device.h"

namespace weft::runtime {

/// The selector that means the processor itself, with no OpenCL driver.
inline constexpr std::string_view host_cpu_selector = "cpu";

/// Its `version` is the architecture, its `extensions` are the instruction sets that programs may use, under LLVM's
/// names, and its `compute_units` are the cores that this process may run on.
DeviceInfo host_cpu();

/// Whether it is some machine's `host_cpu()`.
bool is_host_cpu(const DeviceInfo& device);

}  // namespace weft::runtime
