#pragma once

#include <string_view>

#include "weft/target.h"

namespace weft::ir {

/// As `Target::named`, for the names that mean the same on every machine: all but "cpu".
Target built_in_target(std::string_view name);

}  // namespace weft::ir
