#pragma once

// The compiler's types and numbers in the runtime's terms.

#include <dlpack/dlpack.h>

#include <optional>

#include "runtime/plan.h"
#include "weft/buffer.h"

namespace weft::ir {

DLDataType to_dlpack(Type type);
std::optional<Type> from_dlpack(DLDataType type);
/// A param's value in the form that the runtime takes.
runtime::Number to_number(Type type, double value);

}  // namespace weft::ir
