// Turns a plan's kernels into one OpenCL program, by way of the binary cache.
#pragma once

#include <cstdint>

#include "runtime/context.h"
#include "runtime/opencl/driver.h"
#include "runtime/plan.h"

namespace weft::runtime {

/// All kernels go into one program, as drivers charge for each program far more than for each kernel. A failure names
/// the kernel at fault and gives the build log. Trouble with the cache is only logged.
Handle<cl_program> build_program(const Context& context, const Plan& plan, bool use_cache);

Handle<cl_kernel> create_kernel(cl_program program, const Kernel& kernel);

/// Throws the GroupSizeError. `limit` is the driver's figure, and is replaced if it does not explain the refusal.
[[noreturn]] void throw_group_size_error(const Context& context, const Plan& plan, const Kernel& kernel, size_t limit,
                                         const std::string& evidence);

inline std::string describe(const Kernel& kernel) { return "kernel '" + kernel.name + "'"; }

}  // namespace weft::runtime
