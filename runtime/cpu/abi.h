// How the runtime calls a kernel that was compiled for a CPU. The code generator keeps to the same.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace weft::runtime {

/// Machine code, constants and scratch memory start at multiples of this: a cache line, and the widest vector.
inline constexpr uint64_t cpu_alignment = 64;
constexpr uint64_t cpu_aligned(uint64_t bytes) { return (bytes + cpu_alignment - 1) / cpu_alignment * cpu_alignment; }

/// The functions of the C library that kernels call. They get them as a table, in this order, so that their code refers
/// to no symbol and runs wherever it lies. The order is part of the plan's format.
// clang-format off
#define WEFT_MATH_FUNCTIONS(UNARY, BINARY)                                                                      \
  UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(trunc) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(erf) UNARY(sin)  \
  UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh)    \
  UNARY(acosh) UNARY(atanh) BINARY(pow) BINARY(atan2) BINARY(fmod)
// clang-format on

#define WEFT_NAME(name) #name,
inline constexpr auto math_function_names =
    std::to_array<std::string_view>({WEFT_MATH_FUNCTIONS(WEFT_NAME, WEFT_NAME)});
#undef WEFT_NAME

/// A function of one argument ignores the second.
using MathFunction = float (*)(float, float);

/// Runs the groups from `first` to before `end`, at least one. Each argument is an address, or the bits of a scalar.
/// `scratch` holds the kernel's `local_bytes`, for this thread alone.
using CpuKernel = void (*)(const uint64_t* arguments, const MathFunction* math, std::byte* scratch, uint64_t first,
                           uint64_t end);

}  // namespace weft::runtime
