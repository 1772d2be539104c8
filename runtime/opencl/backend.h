#pragma once

#include <memory>

#include "runtime/backend.h"

namespace weft::runtime {

/// For a plan of OpenCL C, on the context's queue.
std::unique_ptr<Backend> load_on_opencl(std::shared_ptr<Context> context, Plan plan, const LoadOptions& options);

}  // namespace weft::runtime
