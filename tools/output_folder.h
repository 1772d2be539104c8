// A folder in which Weft chooses the names, such as that of --output-dir.
#pragma once

#include <cstdint>
#include <list>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "runtime/files.h"
#include "tools/input_files.h"

namespace weft::tools {

struct FolderKind {
  const char* flag;   // "--emit-cl". The hidden file ".weft-emit-cl" lists what it wrote, with checksums
  const char* names;  // an extended shell pattern, such as "+([0-9]).@(cl|ll)", for all that it may write
};

/// Once committed, the folder's files with such names are exactly those added: the last run's are replaced or removed.
/// Any other file with such a name, or one that has been changed since, is the user's, and makes this throw before
/// anything is touched. So does an input.
class OutputFolder {
 public:
  OutputFolder(const FolderKind& kind, std::string path, const InputFiles& inputs);

  /// `name` may lie in a subfolder.
  void add(const std::string& name, std::string_view contents);
  void commit();

  /// Removes the last run's files, so that they cannot pass for those of a run that then fails. Throws if one is an
  /// input. `path` may be empty or missing.
  static void clear(const FolderKind& kind, const std::string& path, const InputFiles& inputs);

 private:
  using Entry = std::pair<std::string, std::uint64_t>;  // a name and its checksum

  std::string path_of(const std::string& name) const { return path_ + "/" + name; }
  std::string listing_path() const;
  void read_listing();
  void write_listing(const std::set<Entry>& entries) const;
  bool is_possible_name(const std::string& name) const;
  bool is_ours(const std::string& name) const;
  std::set<std::string> present_names() const;
  void remove(const std::set<std::string>& names) const;
  [[noreturn]] void refuse(const std::string& path) const;

  FolderKind kind_;
  std::string path_;
  const InputFiles& inputs_;
  std::set<Entry> listed_;
  std::set<Entry> added_;
  std::list<runtime::Replacement> pending_;
};

}  // namespace weft::tools
