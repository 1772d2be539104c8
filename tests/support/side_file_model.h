// An ONNX model with its weights in another file, for tests that do not link protobuf.
#pragma once

#include <string>

namespace weft::testing {

/// y = x + w, of two floats each. `side_file` holds the eight bytes of w.
inline std::string side_file_model(const std::string& side_file) {
  // Every field's number is below 16, and every value and length below 128, so each takes one byte.
  const auto number = [](int field, size_t value, int wire_type = 0) {
    return std::string{static_cast<char>(field << 3 | wire_type), static_cast<char>(value)};
  };
  const auto text = [&](int field, const std::string& value) { return number(field, value.size(), 2) + value; };
  const std::string two_floats = text(2, text(1, number(1, 1) + text(2, text(1, number(1, 2)))));
  const std::string node = text(1, "x") + text(1, "w") + text(2, "y") + text(4, "Add");
  const std::string weights =
      number(1, 2) + number(2, 1) + text(8, "w") + text(13, text(1, "location") + text(2, side_file)) + number(14, 1);
  const std::string graph =
      text(1, node) + text(5, weights) + text(11, text(1, "x") + two_floats) + text(12, text(1, "y") + two_floats);
  return number(1, 8) + text(7, graph) + text(8, number(2, 13));
}

}  // namespace weft::testing
