// Plans in the first version of the format, which are turned into today's as they are read.
#pragma once

#include <cstddef>
#include <span>

#include "runtime/plan.h"

namespace weft::runtime {

bool is_version_1_plan(std::span<const std::byte> data);
/// Throws Error (WEFT_INVALID_PLAN) if the data is damaged. The result has yet to be validated.
Plan migrate_version_1_plan(std::span<const std::byte> data);

}  // namespace weft::runtime
