#pragma once

#include <memory>
#include <vector>

#include "runtime/context.h"
#include "weft/compile.h"

namespace weft::testing {

struct Call {
  Module module;
  std::vector<Buffer> inputs;
  std::vector<double> params;
};

/// Runs the calls from one OpenCL program, as drivers charge for each program, and returns the outputs of each.
/// What a kernel leaves unwritten holds poison.
std::vector<std::vector<Buffer>> run_together(const std::shared_ptr<runtime::Context>& context,
                                              const std::vector<Call>& calls);

}  // namespace weft::testing
