#include "tools/exif.h"

#include <libexif/exif-data.h>

#include <cstdint>
#include <memory>
#include <new>
#include <string>

namespace weft::tools {
namespace {

const unsigned char* bytes_of(std::string_view text) { return reinterpret_cast<const unsigned char*>(text.data()); }

/// A PNG's eXIf chunk as a JPEG would hold it, which is all that libexif reads. Empty if there is none.
std::string exif_of_png(std::string_view file) {
  // The file has a signature. A chunk has a length and a type before its data, and a checksum after.
  constexpr std::uint64_t signature = 8, before = 8, after = 4;
  for (std::uint64_t at = signature; at + before <= file.size();) {
    const std::uint64_t length = exif_get_long(bytes_of(file) + at, EXIF_BYTE_ORDER_MOTOROLA);
    if (file.substr(at + 4, 4) == "eXIf") return std::string("Exif\0\0", 6).append(file.substr(at + before, length));
    at += before + length + after;
  }
  return {};
}

Orientation orientation_in(std::string_view data) {
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> exif(exif_data_new(), exif_data_unref);
  if (!exif) throw std::bad_alloc();
  exif_data_load_data(exif.get(), bytes_of(data), static_cast<unsigned>(data.size()));
  // The next directory describes the thumbnail.
  const ExifEntry* entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (!entry || entry->size < sizeof(ExifShort)) return {};
  const ExifShort value = exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
  if (value < 1 || value > 8) return {};
  return {.transposed = value > 4, .mirrored_x = value % 4 >= 2, .mirrored_y = value % 4 == 3 || value % 4 == 0};
}

}  // namespace

Orientation exif_orientation(std::string_view file) {
  return file.starts_with("\x89PNG") ? orientation_in(exif_of_png(file)) : orientation_in(file);
}

}  // namespace weft::tools
