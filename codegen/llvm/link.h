// Linking is done when compiling, so that whatever runs a kernel needs no LLVM and no loader: it copies and calls.
#pragma once

#include <string>

#include "runtime/plan.h"

namespace weft::codegen {

struct Linked {
  runtime::Bytes code;
  std::uint64_t entry = 0;
};

/// The code and constants of an x86-64 or AArch64 ELF object as one block, with every reference between them resolved.
/// The object must need no other.
Linked link_object(const runtime::Bytes& object, const std::string& entry);

}  // namespace weft::codegen
