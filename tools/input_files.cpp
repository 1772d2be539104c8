#include "tools/input_files.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "tools/build.h"
#include "tools/terminal.h"

namespace weft::tools {
namespace {

namespace fs = std::filesystem;

std::string make_word(const std::string& path) {
  std::string word;
  for (const char c : fs::absolute(path).string()) {
    if (c == ' ' || c == '#') word += '\\';
    if (c == '$') word += '$';
    word += c;
  }
  return word;
}

}  // namespace

InputFiles::InputFiles(const CommonFlags& flags) {
  for (const CommonFlags& own : for_each_target(flags)) {
    if (names_a_file(own.target)) add(own.target);
  }
  add(flags.schedules);
  if (flags.address.farm.empty()) return;
  for (const char* variable : {"NATS_CREDS", "NATS_CA", "NATS_CERT", "NATS_KEY"}) {
    if (const char* path = std::getenv(variable)) add(path);
  }
}

InputFiles::InputFiles(const CommonFlags& flags, const Source& source, const InputFlags& given) : InputFiles(flags) {
  add(source);
  add(given);
}

void InputFiles::add(const InputFlags& given) {
  for (const std::string& word : given.files) {
    add(word);
    // A name may hold '=', and so may a path.
    for (std::size_t at = 0; (at = word.find('=', at)) != word.npos;) add(word.substr(++at));
  }
}

void InputFiles::add(const std::string& path) {
  // A terminal or a pipe may well be both read and written.
  std::error_code missing;
  if (fs::is_regular_file(path, missing) && std::ranges::count(paths_, path) == 0) paths_.push_back(path);
}

void InputFiles::add(const Source& source) {
  for (const std::string& path : source.model ? source.model->files : source.files) add(path);
}

void InputFiles::protect_from(std::string_view flag, const std::string& path) const {
  if (path.empty()) return;
  std::error_code missing;
  // Folders on the way may yet be made, as in "new/../model.onnx".
  const fs::path place = fs::weakly_canonical(path, missing);
  for (const std::string& input : paths_) {
    if (!fs::equivalent(input, path, missing) && !fs::equivalent(input, place, missing)) continue;
    reject(fmt::format("{} would replace '{}', which is {}an input of this command; choose another place", flag, path,
                       input == path ? "" : fmt::format("the same file as '{}', ", input)));
  }
}

void InputFiles::write_depfile(const std::string& path, const std::string& output) const {
  if (path.empty()) return;
  protect_from("--depfile", path);
  std::string rule = make_word(output) + ":";
  for (const std::string& input : paths_) rule += " \\\n  " + make_word(input);
  // CMake drops a rule with no inputs, and Ninja then runs the command at every build.
  if (paths_.empty()) rule += " " + make_word(fs::read_symlink("/proc/self/exe"));
  write_text(path, rule + "\n");
}

}  // namespace weft::tools
