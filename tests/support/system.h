// Folders and processes for tests.
#pragma once

#include <cstdio>
#include <string>
#include <vector>

namespace weft::testing {

/// A new folder, removed with its contents at the end of the scope.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

/// The paths of what the folder holds, sorted. None if it is missing.
std::vector<std::string> list_folder(const std::string& path);

struct ShellResult {
  int status = 0;
  std::string output;  // stdout and stderr
};

ShellResult shell(const std::string& command);

/// A program that runs until the end of the scope, and is then killed.
class BackgroundProcess {
 public:
  explicit BackgroundProcess(const std::string& command);
  BackgroundProcess(const BackgroundProcess&) = delete;
  ~BackgroundProcess();

  /// Returns what the program has printed, up to the line with `text`. Throws if it ends first.
  std::string wait_for(const std::string& text);
  int pid() const { return pid_; }

 private:
  std::FILE* output_;
  int pid_;
};

/// The text as one word of a shell command.
std::string shell_word(const std::string& text);

}  // namespace weft::testing
