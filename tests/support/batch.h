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

/// The outputs of a call, and then the state after it.
using Results = std::vector<Buffer>;
/// The same for several rounds of calls, on one instance of each module. Each round lists the same modules.
std::vector<std::vector<Results>> run_in_turn(const std::shared_ptr<runtime::Context>& context,
                                              const std::vector<std::vector<Call>>& rounds);

}  // namespace weft::testing
