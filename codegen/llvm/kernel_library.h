// A kernel library: a C header, and an archive with one function for each plan.
#pragma once

#include <span>
#include <string>

#include "runtime/plan.h"

namespace weft::codegen {

struct LibraryOptions {
  std::string name;  // of the files, and the prefix of every function
  std::string folder;
  std::string host;  // a triple such as aarch64-linux-android; empty for this machine's
};

struct LibraryFiles {
  std::string header;   // FOLDER/NAME.h
  std::string archive;  // FOLDER/libNAME.a
};

/// Each plan becomes the function NAME_PLAN, after the plan's name. Neighbours that differ only in their targets
/// share one function, which prefers the earlier. Throws runtime::Error (WEFT_INVALID_ARGUMENT) for a
/// name, host or folder that will not do, for a file in the way that Weft did not write, and in a build without LLVM.
LibraryFiles write_kernel_library(std::span<const runtime::Plan> plans, const LibraryOptions& options);

}  // namespace weft::codegen
