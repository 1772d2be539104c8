#pragma once

// NumPy's .npy files.

#include <string>
#include <string_view>

#include "weft/buffer.h"

namespace weft::tools {

bool is_npy(std::string_view contents);

struct Array {
  Buffer values;
  bool was_float64 = false;  // and is now f32
};
/// Takes either byte order, and C or Fortran order. `path` is for errors.
Array parse_npy(std::string_view contents, const std::string& path);
std::string to_npy(const Buffer& buffer);

}  // namespace weft::tools
