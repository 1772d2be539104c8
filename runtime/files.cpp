#include "runtime/files.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "runtime/error.h"

namespace weft::runtime {
namespace {

[[noreturn]] void fail(const char* action, const std::string& path, int reason) {
  throw Error(WEFT_INVALID_ARGUMENT, std::string("cannot ") + action + " '" + path + "': " + std::strerror(reason));
}

/// Closes the file, and returns 0 or the reason for failure.
int write_and_close(std::FILE* file, std::span<const std::byte> contents) {
  const bool written = contents.empty() || std::fwrite(contents.data(), contents.size(), 1, file) == 1;
  const int reason = written ? 0 : errno;
  return std::fclose(file) == 0 ? reason : errno;
}

}  // namespace

Bytes read_file(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  struct stat status{};
  if (!file || fstat(fileno(file.get()), &status) != 0) fail("read", path, errno);
  // One byte more than a regular file holds, so that the first read meets its end. A pipe grows the buffer.
  Bytes contents(S_ISREG(status.st_mode) ? status.st_size + 1 : 65536);
  size_t size = 0;
  while ((size += std::fread(contents.data() + size, 1, contents.size() - size, file.get())) == contents.size()) {
    contents.resize(2 * size);
  }
  if (std::ferror(file.get())) fail("read", path, errno);
  contents.resize(size);
  return contents;
}

void replace_file(const std::string& path, std::span<const std::byte> contents) {
  if (struct stat status{}; lstat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    // A link, a pipe or a device is written through, as renaming would put a plain file in its place.
    std::FILE* file = std::fopen(path.c_str(), "wbe");
    if (const int reason = file ? write_and_close(file, contents) : errno) fail("write", path, reason);
    return;
  }
  std::string temporary;
  std::FILE* file = nullptr;
  for (int attempt = 0; !file; ++attempt) {
    temporary = path + "." + std::to_string(getpid()) + "." + std::to_string(attempt) + ".tmp";
    file = std::fopen(temporary.c_str(), "wbxe");
    if (!file && errno != EEXIST) fail("write", path, errno);
  }
  int reason = write_and_close(file, contents);
  if (reason == 0 && std::rename(temporary.c_str(), path.c_str()) != 0) reason = errno;
  if (reason != 0) {
    std::remove(temporary.c_str());
    fail("write", path, reason);
  }
}

void make_folders(const std::string& path) {
  for (size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    const std::string folder = path.substr(0, end);
    if (access(folder.c_str(), F_OK) == 0) continue;
    if (mkdir(folder.c_str(), 0777) != 0 && errno != EEXIST) fail("make the folder", folder, errno);
  }
}

}  // namespace weft::runtime
