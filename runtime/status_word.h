// The status word, in which kernels leave the code of the first check that fails (see `Launch::checks`).
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace weft::runtime {

/// The word while no check has failed. Poisoning the arena gives it this value too.
inline constexpr uint32_t no_failed_check = UINT32_MAX;

/// Throws Error (WEFT_CHECK_FAILED) with the message of that code.
[[noreturn]] void throw_failed_check(const std::vector<std::string>& messages, uint32_t code);

}  // namespace weft::runtime
