#pragma once

// Which way up a photo is. A camera stores its sensor's rows as they come, with a tag that says how to show them.

#include <string_view>

namespace weft::tools {

/// To show the stored picture, transpose it first, and then mirror it.
struct Orientation {
  bool transposed = false;
  bool mirrored_x = false;
  bool mirrored_y = false;

  bool operator==(const Orientation&) const = default;
};

/// Upright if the file is neither JPEG nor PNG, or has no such tag.
Orientation exif_orientation(std::string_view file);

}  // namespace weft::tools
