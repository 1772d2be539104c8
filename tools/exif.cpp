#include "tools/exif.h"

#include <cstddef>

namespace weft::tools {
namespace {

/// 0 past the end.
std::size_t number_at(std::string_view data, std::size_t start, std::size_t size, bool big_endian = true) {
  if (start + size > data.size()) return 0;
  std::size_t value = 0;
  for (std::size_t i = 0; i < size; ++i) {
    value = value << 8 | static_cast<unsigned char>(data[start + (big_endian ? i : size - 1 - i)]);
  }
  return value;
}

/// The TIFF structure in a JPEG's Exif segment, or nothing.
std::string_view find_tiff(std::string_view file) {
  constexpr std::string_view signature{"Exif\0\0", 6};
  constexpr std::size_t start_of_image = 0xffd8, start_of_scan = 0xffda, application_1 = 0xffe1;
  if (number_at(file, 0, 2) != start_of_image) return {};
  for (std::size_t at = 2; at + 4 <= file.size() && number_at(file, at, 2) != start_of_scan;) {
    const std::size_t length = number_at(file, at + 2, 2);
    const std::string_view segment = file.substr(at + 4, length - 2);
    if (number_at(file, at, 2) == application_1 && segment.starts_with(signature))
      return segment.substr(signature.size());
    at += 2 + length;
  }
  return {};
}

}  // namespace

Orientation exif_orientation(std::string_view file) {
  constexpr std::size_t orientation_tag = 0x112, entry_bytes = 12;
  const std::string_view tiff = find_tiff(file);
  const auto number = [&](std::size_t at, std::size_t size) {
    return number_at(tiff, at, size, tiff.starts_with("MM"));
  };
  const std::size_t directory = number(4, 4);
  for (std::size_t i = 0; i < number(directory, 2); ++i) {
    const std::size_t entry = directory + 2 + i * entry_bytes;
    if (number(entry, 2) != orientation_tag) continue;
    const std::size_t value = number(entry + 8, 2);
    if (value < 1 || value > 8) break;
    return {.transposed = value > 4, .mirrored_x = value % 4 >= 2, .mirrored_y = value % 4 == 3 || value % 4 == 0};
  }
  return {};
}

}  // namespace weft::tools
