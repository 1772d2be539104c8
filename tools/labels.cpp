#include "tools/labels.h"

#include <algorithm>

#include "tools/terminal.h"

namespace weft::tools {

std::vector<std::string> parse_labels(std::string_view text, const std::string& path) {
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  const char line_end = text.find('\n') == text.npos ? '\r' : '\n';
  std::vector<std::string> labels;
  for (std::size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    end = std::min(text.find(line_end, start), text.size());
    std::string& label = labels.emplace_back(text.substr(start, end - start));
    label.erase(label.find_last_not_of(" \t\r") + 1).erase(0, label.find_first_not_of(" \t"));
  }
  while (!labels.empty() && labels.back().empty()) labels.pop_back();
  if (labels.empty()) reject(fmt::format("'{}' holds no labels", path));
  return labels;
}

std::vector<std::string> fit_labels(std::vector<std::string> labels, std::int64_t classes, const std::string& path) {
  if (std::ssize(labels) != classes) {
    std::erase(labels, "");
  } else if (const auto blanks = std::ranges::count(labels, ""); blanks > 0) {
    note(fmt::format("'{}' has a line for each class only with its {}, so those are classes without a name", path,
                     counted(blanks, "blank line")));
  }
  const std::string counts =
      fmt::format("'{}' has {} labels, and the output has {} classes", path, labels.size(), classes);
  // ImageNet's models and label files come both with and without a first class for the background.
  if (std::ssize(labels) == classes + 1) {
    note(fmt::format("{}; leaving out the first, '{}'", counts, labels.front()));
    labels.erase(labels.begin());
  } else if (std::ssize(labels) == classes - 1) {
    note(counts + "; taking class 0 for the background");
    labels.insert(labels.begin(), "background");
  }
  if (std::ssize(labels) != classes) reject(counts);
  return labels;
}

}  // namespace weft::tools
