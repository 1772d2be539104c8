#include "weft/buffer.h"

#include <array>
#include <cmath>
#include <limits>

#include "dsl/error.h"
#include "dsl/scalar.h"

namespace weft {
namespace {

constexpr std::array<std::string_view, 11> type_names{"bool", "i8",  "u8",  "i16", "u16", "i32",
                                                      "u32",  "i64", "u64", "f16", "f32"};

// A few bytes of a file can ask for any size, and the system may grant more than it has.
constexpr size_t max_buffer_bytes = size_t{1} << 32;

// SplitMix64, because the standard distributions differ between libraries.
uint64_t next_random(uint64_t& state) {
  uint64_t z = state += 0x9e3779b97f4a7c15;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return z ^ (z >> 31);
}

void check_position(const Buffer& buffer, int64_t position) {
  if (position >= 0 && position < buffer.size()) return;
  fail("out-of-bounds", {},
       fmt::format("position {} is outside a buffer of shape {}", position, shape_text(buffer.shape())));
}

}  // namespace

std::string to_string(Type type) { return std::string(type_names.at(static_cast<size_t>(type))); }

std::optional<Type> parse_type(std::string_view name) {
  for (size_t i = 0; i < type_names.size(); ++i) {
    if (type_names[i] == name) return static_cast<Type>(i);
  }
  return std::nullopt;
}

size_t size_of(Type type) { return bits_of(type) / 8; }

int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (int64_t extent : shape) {
    if (extent < 0) fail("bad-shape", {}, fmt::format("shape {} has a negative extent", shape_text(shape)));
    if (__builtin_mul_overflow(count, extent, &count) || count > max_elements) {
      fail("bad-shape", {}, fmt::format("shape {} has more than 2^48 elements", shape_text(shape)));
    }
  }
  return count;
}

Buffer::Buffer(Type type, Shape shape) : type_(type), shape_(std::move(shape)) {
  const size_t bytes = element_count(shape_) * size_of(type);
  if (bytes > max_buffer_bytes) {
    fail("too-large", {},
         fmt::format("{} {} takes {} bytes, and a tensor on the host may take at most 4 GiB", shape_text(shape_),
                     to_string(type), bytes));
  }
  try {
    bytes_.resize(bytes);
  } catch (const std::bad_alloc&) {
    fail("out-of-memory", {},
         fmt::format("no memory for {} bytes of {} {}", bytes, shape_text(shape_), to_string(type)));
  }
}

Buffer::Buffer(Type type, Shape shape, const std::vector<double>& values) : Buffer(type, std::move(shape)) {
  if (std::ssize(values) != size()) {
    fail("bad-shape", {},
         fmt::format("{} values were given for a buffer of shape {}", values.size(), shape_text(shape_)));
  }
  for (int64_t i = 0; i < size(); ++i) set(i, values[i]);
}

Buffer Buffer::random(Type type, Shape shape, uint64_t seed) {
  Buffer buffer(type, std::move(shape));
  const ir::Range range = bits_of(type) == 8 ? ir::range_of(type) : ir::Range{is_signed(type) ? -100 : 0, 100};
  uint64_t state = next_random(seed);
  for (int64_t i = 0, size = buffer.size(); i < size; ++i) {
    const auto bits = static_cast<int64_t>(next_random(state) >> 40);
    const ir::Scalar value = is_float(type) ? ir::Scalar{.real = static_cast<double>(bits) * 0x1p-23 - 1}
                                            : ir::Scalar{.integer = range.min + bits % (range.max - range.min + 1)};
    ir::write_element(type, buffer.bytes_.data(), i, value);
  }
  return buffer;
}

double Buffer::get(int64_t position) const {
  check_position(*this, position);
  const ir::Scalar value = ir::read_element(type_, bytes_.data(), position);
  if (is_float(type_)) return value.real;
  return type_ == u64 ? static_cast<double>(static_cast<uint64_t>(value.integer)) : static_cast<double>(value.integer);
}

void Buffer::set(int64_t position, double value) {
  check_position(*this, position);
  ir::write_element(type_, bytes_.data(), position, ir::convert(f32, type_, {.real = value}));
}

double relative_error(const Buffer& actual, const Buffer& expected) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (actual.type() != expected.type() || actual.shape() != expected.shape()) return infinity;
  double difference = 0;
  double norm = 0;
  for (int64_t i = 0, size = actual.size(); i < size; ++i) {
    const double a = actual.get(i);
    const double e = expected.get(i);
    if (std::isfinite(a) && std::isfinite(e)) {
      difference += (a - e) * (a - e);
      norm += e * e;
    } else if (a != e && !(std::isnan(a) && std::isnan(e))) {
      return infinity;
    }
  }
  return std::sqrt(difference / (norm == 0 ? 1 : norm));
}

}  // namespace weft
