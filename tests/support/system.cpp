#include "tests/support/system.h"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>

namespace weft::testing {

TemporaryFolder::TemporaryFolder() : path_(std::filesystem::temp_directory_path() / "weft-test-XXXXXX") {
  if (!mkdtemp(path_.data())) throw std::runtime_error("cannot make " + path_);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::vector<std::string> list_folder(const std::string& path) {
  std::vector<std::string> paths;
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(path, missing)) paths.push_back(entry.path());
  std::sort(paths.begin(), paths.end());
  return paths;
}

ShellResult shell(const std::string& command) {
  std::FILE* pipe = popen(("exec 2>&1\n" + command).c_str(), "re");
  if (!pipe) throw std::runtime_error("cannot run " + command);
  ShellResult result;
  for (int c = 0; (c = std::fgetc(pipe)) != EOF;) result.output += static_cast<char>(c);
  const int status = pclose(pipe);
  result.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  return result;
}

BackgroundProcess::BackgroundProcess(const std::string& command)
    : output_(popen(("echo $$; exec " + command + " 2>&1").c_str(), "re")) {
  if (!output_) throw std::runtime_error("cannot run " + command);
  pid_ = std::stoi(wait_for("\n"));
}

BackgroundProcess::~BackgroundProcess() {
  kill(pid_, SIGKILL);
  pclose(output_);
}

std::string BackgroundProcess::wait_for(const std::string& text) {
  std::string output;
  for (char line[1024]; output.find(text) == std::string::npos; output += line) {
    if (!std::fgets(line, sizeof line, output_)) throw std::runtime_error("it ended before '" + text + "':\n" + output);
  }
  return output;
}

std::string shell_word(const std::string& text) {
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return word + "'";
}

}  // namespace weft::testing
