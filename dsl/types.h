#pragma once

// Facts about element types and shapes.

#include <cstdint>
#include <optional>
#include <string_view>

#include "weft/buffer.h"

namespace weft {

constexpr bool is_float(Type type) { return type == f16 || type == f32; }
constexpr bool is_signed(Type type) { return type == i8 || type == i16 || type == i32 || type == i64; }
constexpr bool is_unsigned(Type type) { return type == u8 || type == u16 || type == u32 || type == u64; }
constexpr bool is_integer(Type type) { return is_signed(type) || is_unsigned(type); }

constexpr int bits_of(Type type) {
  switch (type) {
    case i16:
    case u16:
    case f16: return 16;
    case i32:
    case u32:
    case f32: return 32;
    case i64:
    case u64: return 64;
    default: return 8;
  }
}

/// The inverse of `to_string`.
std::optional<Type> parse_type(std::string_view name);

/// The largest rank, and the most elements in a tensor or points in a loop nest.
constexpr int max_rank = 12;
constexpr std::int64_t max_elements = std::int64_t{1} << 48;

/// The product of the extents. Throws if one is negative or the product passes `max_elements`.
std::int64_t element_count(const Shape& shape);

constexpr std::int64_t floor_div(std::int64_t a, std::int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }
constexpr std::int64_t floor_mod(std::int64_t a, std::int64_t b) { return a - floor_div(a, b) * b; }
constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return -floor_div(-a, b); }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t multiple) { return ceil_div(a, multiple) * multiple; }

float half_to_float(std::uint16_t bits);
/// Rounds to nearest, ties to even.
std::uint16_t float_to_half(float value);

}  // namespace weft
