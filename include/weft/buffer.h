#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace weft {

/// The type of an element. A boolean is stored as one byte, 0 or 1.
enum class Type : std::uint8_t { boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, f32 };
using enum Type;

/// "f32", "u8", "bool" and so on.
std::string to_string(Type type);
/// Bytes in one element.
std::size_t size_of(Type type);

/// Extents, outermost first.
using Shape = std::vector<std::int64_t>;

/// A dense, row-major array in host memory. Copying a buffer copies its elements.
class Buffer {
 public:
  /// All zeros.
  Buffer(Type type, Shape shape);
  /// `values` in row-major order, converted to `type`.
  Buffer(Type type, Shape shape, const std::vector<double>& values);
  /// Seeded values: floats in [-1, 1), 8-bit integers over their whole range, wider ones within 100 of zero.
  static Buffer random(Type type, Shape shape, std::uint64_t seed = 0);

  Type type() const { return type_; }
  const Shape& shape() const { return shape_; }
  /// The number of elements.
  std::int64_t size() const { return static_cast<std::int64_t>(bytes_.size() / size_of(type_)); }

  std::span<std::byte> bytes() { return bytes_; }
  std::span<const std::byte> bytes() const { return bytes_; }

  /// The element at a row-major position.
  double get(std::int64_t position) const;
  /// Stores `value` as `cast` would convert it.
  void set(std::int64_t position, double value);

  /// Equal in type, shape and every bit.
  bool operator==(const Buffer&) const = default;

 private:
  Type type_;
  Shape shape_;
  std::vector<std::byte> bytes_;
};

/// The L2 norm of `actual - expected` over that of `expected`. Equal infinities and two NaNs count as equal; any other
/// mismatch that is not finite, or a difference in type or shape, gives infinity.
double relative_error(const Buffer& actual, const Buffer& expected);

}  // namespace weft
