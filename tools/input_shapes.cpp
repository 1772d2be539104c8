#include "tools/input_shapes.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "tools/npy.h"
#include "tools/photo.h"
#include "tools/terminal.h"

namespace weft::tools {
namespace {

/// The input that "NAME=FILE" names, and the file. A name may hold '=' itself, so the longest match wins.
std::pair<const DeclaredInput*, std::string> parse_word(const std::string& word,
                                                        const std::vector<DeclaredInput>& inputs) {
  std::pair<const DeclaredInput*, std::string> best{nullptr, word};
  for (const DeclaredInput& input : inputs) {
    std::vector<std::string> names = input.aliases;
    names.push_back(input.name);
    for (const std::string& name : names) {
      if (word.starts_with(name + "=") && word.size() - name.size() <= best.second.size())
        best = {&input, word.substr(name.size() + 1)};
    }
  }
  return best;
}

/// An array may lack extents of 1: first those that the model fixes, and then the outermost.
Shape array_shape(Shape shape, const Shape& declared) {
  std::ptrdiff_t fixed_ones = std::ranges::count(declared, 1);
  for (std::size_t d = 0; d <= shape.size() && shape.size() < declared.size(); ++d) {
    fixed_ones -= declared[d] == 1;
    if (declared[d] == 1 || (declared[d] < 0 && std::ssize(declared) - std::ssize(shape) > fixed_ones))
      shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(d), 1);
  }
  return shape;
}

/// The photo's height and width, beside the channels. The batch is left free.
Shape image_shape(const Shape& size, Shape declared) {
  const auto is_channels = [](std::int64_t extent) { return extent == 1 || extent == 3 || extent == 4; };
  if (declared.size() == 2) return size;
  if (declared.size() != 3 && declared.size() != 4) return declared;
  const auto image = declared.end() - 3;
  if (is_channels(image[2]) || is_channels(image[0]))
    std::ranges::copy(size, is_channels(image[2]) ? image : image + 1);
  return declared;
}

}  // namespace

std::map<std::string, Shape> shapes_of_files(const std::vector<std::string>& words,
                                             const std::vector<DeclaredInput>& inputs) {
  std::map<const DeclaredInput*, std::string> paths;
  std::vector<std::string> unnamed;
  for (const std::string& word : words) {
    const auto [input, path] = parse_word(word, inputs);
    if (input != nullptr) {
      paths[input] = path;
    } else if (std::error_code missing; word.find('=') == word.npos || std::filesystem::exists(word, missing)) {
      unnamed.push_back(word);
    }
  }
  std::map<std::string, Shape> shapes;
  auto next = unnamed.begin();
  for (const DeclaredInput& input : inputs) {
    if (!paths.contains(&input) && next == unnamed.end()) continue;
    const std::string& path = paths.contains(&input) ? paths.at(&input) : *next++;
    // Reading from a pipe would use its bytes up, and {} stands for the number of a step.
    std::error_code missing;
    const bool exists = std::filesystem::exists(path, missing);
    if (exists ? !std::filesystem::is_regular_file(path, missing) : path.find("{}") != path.npos) continue;
    const std::string contents = read_input(path);
    if (is_npy(contents)) shapes[input.name] = array_shape(parse_npy(contents, path).values.shape(), input.shape);
    if (is_photo(contents)) shapes[input.name] = image_shape(upright_size(contents), input.shape);
  }
  return shapes;
}

}  // namespace weft::tools
