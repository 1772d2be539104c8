#pragma once

// The one way to parse JSON that comes from outside. Include it only in .cpp files, as the library is slow to compile.

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>

namespace weft {

template <class T, class = void>
struct StrictIntegers : nlohmann::adl_serializer<T> {};

/// The library would cast any number, however large or fractional.
template <class T>
struct StrictIntegers<T, std::enable_if_t<std::is_integral_v<T> && !std::is_same_v<T, bool> && std::is_signed_v<T>>>
    : nlohmann::adl_serializer<T> {
  template <class Json>
  static void from_json(const Json& json, T& value) {
    const auto* small = json.template get_ptr<const std::int64_t*>();
    const auto* large = json.template get_ptr<const std::uint64_t*>();
    if (large ? !std::in_range<T>(*large) : !small || !std::in_range<T>(*small))
      throw Json::type_error::create(302, json.dump().substr(0, 40) + " is not an integer in range", nullptr);
    value = large ? static_cast<T>(*large) : static_cast<T>(*small);
  }
};

/// Keeps the order of fields, and converts to an integer only what is one.
using StrictJson = nlohmann::basic_json<nlohmann::ordered_map, std::vector, std::string, bool, std::int64_t,
                                        std::uint64_t, double, std::allocator, StrictIntegers>;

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
