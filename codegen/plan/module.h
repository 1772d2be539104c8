#pragma once

#include <dlpack/dlpack.h>

#include <optional>
#include <vector>

#include "runtime/device.h"
#include "runtime/plan.h"
#include "weft/compile.h"

namespace weft::ir {

struct ModuleState {
  runtime::Plan plan;
  std::vector<Tensor> roots;  // the stage that each launch computes, or of a chain the last
};

DLDataType to_dlpack(Type type);
std::optional<Type> from_dlpack(DLDataType type);
/// A param's value in the form that the runtime takes.
runtime::Number to_number(Type type, double value);

/// The built-in profile of a device where there is one, else a profile made from what the device reports.
Target target_of(const runtime::DeviceInfo& device);

}  // namespace weft::ir
