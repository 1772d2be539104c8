// Whole-file reading and writing. Failures are an Error (WEFT_INVALID_ARGUMENT) with the path and the system's reason.
#pragma once

#include <span>
#include <string>

#include "runtime/plan.h"

namespace weft::runtime {

Bytes read_file(const std::string& path);
/// Readers, in any process, see the old contents or the new, never a part.
void replace_file(const std::string& path, std::span<const std::byte> contents);
/// Makes the folder and its parents, where they are missing.
void make_folders(const std::string& path);

}  // namespace weft::runtime
