// The files that a command reads, which nothing that it writes may replace.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tools/commands.h"
#include "tools/source.h"

namespace weft::tools {

class InputFiles {
 public:
  /// The profiles, the records, and a farm's credentials.
  explicit InputFiles(const CommonFlags& flags);
  InputFiles(const CommonFlags& flags, const Source& source, const InputFlags& given = {});

  /// Does nothing unless there is such a file.
  void add(const std::string& path);
  void add(const Source& source);
  void add(const InputFlags& given);

  /// Throws if `path` is one of them, under any name. `flag` is the one that would write there, if it was given.
  void protect_from(std::string_view flag, const std::string& path) const;

  /// Writes a rule for Make or Ninja, that `output` depends on them all. Does nothing if `path` is empty.
  void write_depfile(const std::string& path, const std::string& output) const;

 private:
  std::vector<std::string> paths_;
};

}  // namespace weft::tools
