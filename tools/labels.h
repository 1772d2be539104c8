#pragma once

// The names of a classifier's classes.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weft::tools {

/// One for each line, trimmed, up to the last that is not blank. `path` is for errors.
std::vector<std::string> parse_labels(std::string_view text, const std::string& path);

/// One for each class. A note says what was added or left out.
std::vector<std::string> fit_labels(std::vector<std::string> labels, std::int64_t classes, const std::string& path);

}  // namespace weft::tools
