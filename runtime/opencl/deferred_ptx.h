// NVIDIA's OpenCL compiles source for sm_90, which lacks Hopper's own instructions and most of its local memory. But a
// program's binary is PTX text, and the driver also builds PTX for sm_90a. So kernels carry such lines as comments,
// which are brought to life in the binary.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace weft::runtime {

/// Starts each such line. Left in place it stops the kernel, so that a plain build of the source gives no wrong number.
inline constexpr std::string_view deferred_ptx_mark = "trap; //sm_90a ";
/// The one compute capability that runs sm_90a.
inline constexpr uint32_t deferred_ptx_capability = 90;

inline bool has_deferred_ptx(std::string_view source) { return source.find(deferred_ptx_mark) != source.npos; }

/// `ptx` for sm_90a, with its deferred lines in effect. A directive moves to the head of its kernel. Empty if `ptx` is
/// not what a driver makes of such a source.
std::string reveal_deferred_ptx(std::string_view ptx);

}  // namespace weft::runtime
