// Takes the place of host_stubs.cpp in a build without LLVM.
#include "codegen/llvm/c_interface.h"
#include "runtime/error.h"

namespace weft::codegen {

runtime::Bytes emit_host_stubs(const CInterface&, const std::string&) {
  throw runtime::Error(
      WEFT_INVALID_ARGUMENT,
      "a kernel library needs LLVM, and this Weft was built with WEFT_WITH_LLVM=OFF. A .weft plan needs none");
}

}  // namespace weft::codegen
