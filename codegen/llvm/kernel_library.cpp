#include "codegen/llvm/kernel_library.h"

#include <fmt/core.h>

#include <filesystem>
#include <fstream>

#include "codegen/llvm/c_interface.h"
#include "runtime/error.h"
#include "runtime/files.h"

namespace weft::codegen {
namespace {

std::string big_endian(size_t value) {
  return {static_cast<char>(value >> 24), static_cast<char>(value >> 16), static_cast<char>(value >> 8),
          static_cast<char>(value)};
}

/// With no time or owner, so that the same input gives the same archive.
std::string member(std::string_view name, std::string_view contents) {
  return fmt::format("{:<16}{:<12}{:<6}{:<6}{:<8}{:<10}`\n{}{}", name, 0, 0, 0, 644, contents.size(), contents,
                     contents.size() % 2 ? "\n" : "");
}

/// A System V archive of one object, with the index of symbols that linkers need. Written here so that no archiver for
/// the other machine is needed.
std::string archive_of(const runtime::Bytes& object, const CInterface& interface) {
  const std::string magic = "!<arch>\n";
  std::vector<std::string> symbols;
  for (const CFunction& function : interface.functions) {
    for (const std::string& symbol : function.symbols()) symbols.push_back(symbol);
  }
  symbols.push_back(interface.load_function);
  const auto index = [&](size_t object_offset) {
    std::string table = big_endian(symbols.size());
    for (size_t i = 0; i < symbols.size(); ++i) table += big_endian(object_offset);
    for (const std::string& symbol : symbols) table += symbol + '\0';
    return member("/", table);
  };
  return magic + index(magic.size() + index(0).size()) +
         member("stubs.o/", {reinterpret_cast<const char*>(object.data()), object.size()});
}

/// Throws if the file exists and does not start as the one that Weft would put there.
void require_ours(const std::string& path, std::string_view start) {
  std::error_code missing;
  const std::filesystem::file_status status = std::filesystem::status(path, missing);
  if (!exists(status)) return;
  std::string found(start.size(), '\0');
  if (is_regular_file(status)) std::ifstream(path, std::ios::binary).read(found.data(), std::ssize(found));
  if (found == start) return;
  throw runtime::Error(
      WEFT_INVALID_ARGUMENT,
      fmt::format("the library would replace '{}', which Weft did not write; move it, or choose another folder or name",
                  path));
}

}  // namespace

LibraryFiles write_kernel_library(std::span<const runtime::Plan> plans, const LibraryOptions& options) {
  if (options.name.empty() || options.name.find('/') != std::string::npos) {
    throw runtime::Error(WEFT_INVALID_ARGUMENT,
                         fmt::format("'{}' will not do as the name of a library's files", options.name));
  }
  const CInterface interface = name_functions(options.name, plans);
  const std::string archive = archive_of(emit_host_stubs(interface, options.host), interface);
  const std::string header = header_text(interface);

  runtime::make_folders(options.folder);
  LibraryFiles files{fmt::format("{}/{}.h", options.folder, options.name),
                     fmt::format("{}/lib{}.a", options.folder, options.name)};
  // The header's first sentence names the library and Weft. Archivers give an index another date or mode than ours.
  constexpr size_t up_to_index_size = 56;
  require_ours(files.header, std::string_view(header).substr(0, header.find("Weft. ") + 4));
  require_ours(files.archive, std::string_view(archive).substr(0, up_to_index_size));
  runtime::Replacement new_archive(files.archive, std::as_bytes(std::span(archive)));
  runtime::Replacement new_header(files.header, std::as_bytes(std::span(header)));
  new_archive.commit();
  new_header.commit();
  return files;
}

}  // namespace weft::codegen
