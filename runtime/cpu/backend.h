#pragma once

#include <memory>

#include "runtime/backend.h"

namespace weft::runtime {

/// For a plan of machine code, on the context's threads. Each step is done when it returns.
std::unique_ptr<Backend> load_on_cpu(std::shared_ptr<Context> context, Plan plan, const LoadOptions& options);

}  // namespace weft::runtime
