#pragma once

#include <vector>

#include "tools/build.h"

namespace weft::tools {

/// Runs each kernel alone, on what the kernels before it computed, and compares it with the reference evaluator. Then
/// compares `outputs`, which are from the whole plan, with the end of that chain, and with the source as it is defined.
/// Prints a table, and returns whether all passed.
bool check_kernels(Workbench& bench, const Workbench::Ran& ran, const std::vector<Buffer>& outputs);

}  // namespace weft::tools
