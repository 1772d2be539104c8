#include "tools/npy.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>

#include "dsl/types.h"
#include "tools/terminal.h"

namespace weft::tools {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

std::string code_of(Type type) {
  return fmt::format("{}{}", type == boolean ? 'b' : is_float(type) ? 'f' : is_signed(type) ? 'i' : 'u', size_of(type));
}

[[noreturn]] void reject_file(const std::string& path, const std::string& fault) {
  reject(fmt::format("'{}' is not a valid .npy file: {}", path, fault));
}

/// The header from the value of that key onwards.
std::string_view value_of(std::string_view header, std::string_view key, const std::string& path) {
  const std::size_t colon = header.find(':', header.find(key));
  const std::size_t start = colon == header.npos ? colon : header.find_first_not_of(' ', colon + 1);
  if (start == header.npos) reject_file(path, fmt::format("its header has no '{}'", key));
  return header.substr(start);
}

Shape parse_shape(std::string_view text, const std::string& path) {
  if (!text.starts_with('(') || text.find(')') == text.npos) reject_file(path, "its shape is not a tuple");
  text = text.substr(1, text.find(')') - 1);
  Shape shape;
  // Python 2 wrote an L after each number.
  for (std::size_t at = 0; (at = text.find_first_not_of(", L", at)) != text.npos;) {
    std::int64_t extent = 0;
    const auto [end, error] = std::from_chars(text.data() + at, text.data() + text.size(), extent);
    if (error != std::errc() || extent < 0) reject_file(path, fmt::format("its shape is ({})", text));
    shape.push_back(extent);
    at = end - text.data();
  }
  if (shape.size() > max_rank)
    reject(fmt::format("'{}' has {} dimensions; at most {} work", path, shape.size(), max_rank));
  double count = 1;
  for (const std::int64_t extent : shape) count *= static_cast<double>(std::max<std::int64_t>(extent, 1));
  if (count > max_elements) reject_file(path, fmt::format("its shape ({}) is impossibly large", text));
  return shape;
}

Type parse_descriptor(std::string_view descriptor, const std::string& path) {
  const std::string_view code = descriptor.substr(std::min<std::size_t>(descriptor.size(), 1));
  for (const Type type : {boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, f32}) {
    if (code == code_of(type)) return type;
  }
  reject(fmt::format("'{}' holds elements of type '{}', which Weft does not take", path, descriptor));
}

void copy_transposed(std::string_view data, Buffer& buffer) {
  const std::size_t width = size_of(buffer.type());
  for (std::int64_t to = 0; to < buffer.size(); ++to) {
    std::int64_t from = 0, rest = to;
    for (auto extent = buffer.shape().rbegin(); extent != buffer.shape().rend(); rest /= *extent++) {
      from = from * *extent + rest % *extent;
    }
    std::memcpy(&buffer.bytes()[to * width], &data[from * width], width);
  }
}

/// `doubles` holds their bits.
Buffer to_float32(const Buffer& doubles, const std::string& path) {
  Buffer floats(f32, doubles.shape());
  for (std::int64_t i = 0; i < floats.size(); ++i) {
    double value = 0;
    std::memcpy(&value, &doubles.bytes()[i * sizeof value], sizeof value);
    floats.set(i, value);
    if (std::isfinite(value) && !std::isfinite(floats.get(i)))
      reject(fmt::format("'{}' holds the float64 {}, which is too large for float32", path, value));
  }
  return floats;
}

}  // namespace

bool is_npy(std::string_view contents) { return contents.starts_with(magic); }

Array parse_npy(std::string_view contents, const std::string& path) {
  if (!is_npy(contents) || contents.size() < 12) reject_file(path, "it lacks the header");
  const int version = static_cast<unsigned char>(contents[6]);
  if (version < 1 || version > 3) reject_file(path, fmt::format("its version is {}", version));
  const std::size_t start = version == 1 ? 10 : 12;
  std::uint32_t length = 0;
  std::memcpy(&length, &contents[8], start - 8);
  if (length > contents.size() - start) reject_file(path, "it ends inside its header");
  const std::string_view header = contents.substr(start, length), data = contents.substr(start + length);

  const std::string_view quoted = value_of(header, "descr", path);
  const std::string_view descriptor = quoted.substr(1, quoted.find(quoted[0], 1) - 1);
  if (quoted.starts_with('[')) reject(fmt::format("'{}' holds records with named fields; save a plain array", path));
  const bool is_float64 = descriptor.ends_with("f8");
  const Type type = is_float64 ? u64 : parse_descriptor(descriptor, path);
  const Shape shape = parse_shape(value_of(header, "shape", path), path);
  const std::size_t width = size_of(type), bytes = element_count(shape) * width;
  if (data.size() != bytes) reject_file(path, fmt::format("it has {} bytes of data, and needs {}", data.size(), bytes));

  Buffer buffer(type, shape);
  if (value_of(header, "fortran_order", path).starts_with("True")) {
    copy_transposed(data, buffer);
  } else {
    std::ranges::copy(std::as_bytes(std::span(data)), buffer.bytes().begin());
  }
  if (descriptor.starts_with('>')) {
    for (std::size_t at = 0; at < bytes; at += width) std::ranges::reverse(buffer.bytes().subspan(at, width));
  }
  if (type == boolean) {
    for (std::byte& value : buffer.bytes()) value = std::byte{value != std::byte{0}};
  }
  if (is_float64) return {to_float32(buffer, path), true};
  return {std::move(buffer)};
}

std::string to_npy(const Buffer& buffer) {
  std::string extents;
  for (const std::int64_t extent : buffer.shape()) extents += fmt::format("{}{}", extents.empty() ? "" : ", ", extent);
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   size_of(buffer.type()) == 1 ? '|' : '<', code_of(buffer.type()), extents,
                                   buffer.shape().size() == 1 ? "," : "");
  header.resize(round_up(std::ssize(header) + 11, 64) - 11, ' ');
  header += '\n';
  std::string contents(magic);
  contents += {'\1', '\0', static_cast<char>(header.size() % 256), static_cast<char>(header.size() / 256)};
  contents += header;
  return contents.append(reinterpret_cast<const char*>(buffer.bytes().data()), buffer.bytes().size());
}

}  // namespace weft::tools
