#pragma once

// The one way to parse JSON that comes from outside. Include it only in .cpp files, as the library is slow to compile.

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace weft {

/// The library copies, compares and prints by recursion, so this bounds its stack.
constexpr int max_json_depth = 64;

/// Throws `Json::exception`.
template <class Json = nlohmann::json>
Json parse_json(std::string_view text) {
  int depth = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\\') ++i;
    if (c == '"') quoted = !quoted;
    if (!quoted) depth += (c == '[' || c == '{') - (c == ']' || c == '}');
    if (depth > max_json_depth) {
      throw Json::parse_error::create(101, i + 1, "it nests deeper than " + std::to_string(max_json_depth), nullptr);
    }
  }
  return Json::parse(text);
}

}  // namespace weft
