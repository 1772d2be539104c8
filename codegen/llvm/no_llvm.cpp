// Takes the place of the files that call LLVM, in a build without it.
#include "codegen/llvm/c_interface.h"
#include "codegen/llvm/cpu_kernel.h"
#include "dsl/error.h"
#include "runtime/error.h"

namespace weft::codegen {

runtime::Bytes emit_host_stubs(const CInterface&, const std::string&) {
  throw runtime::Error(
      WEFT_INVALID_ARGUMENT,
      "a kernel library needs LLVM, and this Weft was built with WEFT_WITH_LLVM=OFF. A .weft plan needs none");
}

CpuKernel compile_for_cpu(const ir::Kernel&, const std::string&, const Target& target) {
  fail(
      "bad-target", {},
      fmt::format("compiling for target '{}' needs LLVM, and this Weft was built with WEFT_WITH_LLVM=OFF", target.name),
      {"it can still run a .weft plan that was compiled for a CPU elsewhere"});
}

}  // namespace weft::codegen
