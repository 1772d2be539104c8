#include "tools/output_folder.h"

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "runtime/archive.h"
#include "tools/terminal.h"

namespace weft::tools {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view heading =
    "# Weft wrote these files, and may replace or remove them while they are unchanged.";
constexpr std::size_t chunk_bytes = 1 << 20;

/// In chunks, as a file may be too large to read whole.
std::uint64_t extend_checksum(std::uint64_t sum, std::string_view text) {
  for (std::size_t at = 0; at < text.size(); at += chunk_bytes) {
    const std::string_view chunk = text.substr(at, chunk_bytes);
    sum = 31 * sum + runtime::checksum(std::as_bytes(std::span(chunk)));
  }
  return sum;
}

std::uint64_t checksum_of_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string chunk(chunk_bytes, '\0');
  std::uint64_t sum = 0;
  while (file.read(chunk.data(), std::ssize(chunk)).gcount() > 0)
    sum = extend_checksum(sum, std::string_view(chunk).substr(0, file.gcount()));
  return sum;
}

/// Does not follow a link: Weft makes none, so a link is the user's.
fs::file_type type_of(const std::string& path) {
  std::error_code missing;
  return fs::symlink_status(path, missing).type();
}

}  // namespace

OutputFolder::OutputFolder(const FolderKind& kind, std::string path, const InputFiles& inputs)
    : kind_(kind), path_(std::move(path)), inputs_(inputs) {
  runtime::make_folders(path_);
  read_listing();
}

void OutputFolder::add(const std::string& name, std::string_view contents) {
  const std::string path = path_of(name);
  const fs::file_type type = type_of(path);
  // Checked now and not in commit(), since a pipe or a device would be written at once.
  if (type != fs::file_type::regular && type != fs::file_type::not_found && type != fs::file_type::none) {
    inputs_.protect_from(kind_.flag, path);
    refuse(path);
  }
  runtime::make_folders(fs::path(path).parent_path());
  pending_.emplace_back(path, std::as_bytes(std::span(contents)));
  added_.emplace(name, extend_checksum(0, contents));
}

void OutputFolder::commit() {
  std::set<std::string> stale = present_names();
  for (const std::string& name : stale) inputs_.protect_from(kind_.flag, path_of(name));
  // A file that already has its new contents may be replaced, whoever wrote it.
  listed_.insert(added_.begin(), added_.end());
  for (const std::string& name : stale) {
    if (!is_ours(name)) refuse(path_of(name));
  }
  // List both runs' files first, so that a kill leaves none of ours unlisted.
  write_listing(listed_);
  for (runtime::Replacement& file : pending_) file.commit();
  for (const auto& [name, checksum] : added_) stale.erase(name);
  remove(stale);
  write_listing(added_);
}

void OutputFolder::clear(const FolderKind& kind, const std::string& path, const InputFiles& inputs) {
  if (std::error_code missing; !fs::is_directory(path, missing)) return;
  const OutputFolder folder(kind, path, inputs);
  std::set<std::string> stale = folder.present_names();
  for (const std::string& name : stale) inputs.protect_from(kind.flag, folder.path_of(name));
  std::erase_if(stale, [&](const std::string& name) { return !folder.is_ours(name); });
  folder.remove(stale);
}

void OutputFolder::remove(const std::set<std::string>& names) const {
  for (const std::string& name : names) {
    fs::remove(path_of(name));
    std::error_code not_empty;
    for (fs::path folder = fs::path(name).parent_path(); !folder.empty(); folder = folder.parent_path()) {
      if (type_of(path_of(folder)) == fs::file_type::directory) fs::remove(path_of(folder), not_empty);
    }
  }
}

std::string OutputFolder::listing_path() const { return path_of(std::string(".weft") + (kind_.flag + 1)); }

void OutputFolder::read_listing() {
  const fs::file_type type = type_of(listing_path());
  if (type == fs::file_type::not_found || type == fs::file_type::none) return;
  if (type != fs::file_type::regular) refuse(listing_path());
  std::ifstream file(listing_path());
  if (std::string line; !std::getline(file, line) || !line.starts_with(heading)) refuse(listing_path());
  for (Entry entry; file >> std::hex >> entry.second >> entry.first;) {
    if (is_possible_name(entry.first)) listed_.insert(entry);
  }
}

void OutputFolder::write_listing(const std::set<Entry>& entries) const {
  std::string text = std::string(heading) + "\n";
  for (const auto& [name, checksum] : entries) text += fmt::format("{:016x} {}\n", checksum, name);
  write_text(listing_path(), text);
}

bool OutputFolder::is_possible_name(const std::string& name) const {
  const std::string file = fs::path(name).filename();
  return !name.starts_with('/') && name.find("..") == name.npos &&
         fnmatch(kind_.names, file.c_str(), FNM_EXTMATCH) == 0;
}

bool OutputFolder::is_ours(const std::string& name) const {
  return type_of(path_of(name)) == fs::file_type::regular && listed_.contains({name, checksum_of_file(path_of(name))});
}

/// The files that are named like ours, in each folder that this run or the last one uses.
std::set<std::string> OutputFolder::present_names() const {
  std::set<fs::path> folders{""};
  for (const auto* entries : {&listed_, &added_}) {
    for (const auto& [name, checksum] : *entries) folders.insert(fs::path(name).parent_path());
  }
  std::set<std::string> names;
  for (const fs::path& folder : folders) {
    std::error_code missing;
    if (!fs::is_directory(path_of(folder), missing)) continue;
    for (const fs::directory_entry& file : fs::directory_iterator(path_of(folder))) {
      const std::string name = folder / file.path().filename();
      if (is_possible_name(name)) names.insert(name);
    }
  }
  return names;
}

void OutputFolder::refuse(const std::string& path) const {
  reject(
      fmt::format("'{}' has a name that {} uses, but Weft did not write it, or it has changed since; move it, or "
                  "choose another folder",
                  path, kind_.flag));
}

}  // namespace weft::tools
