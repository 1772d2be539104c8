// With a kernel library's SOURCES, this makes the program that exports their pipelines:
//
//   generator OUTPUT.json TARGET
#include <cstdio>
#include <stdexcept>

#include "codegen/library_file.h"
#include "dsl/error.h"
#include "runtime/files.h"
#include "weft/compile.h"
#include "weft/library.h"

namespace weft::codegen {
namespace {

class ExportedLibrary final : public Library {
 public:
  explicit ExportedLibrary(Target target) : target_(std::move(target)) {}

  const Target& target() const override { return target_; }

  void add(const Pipeline& pipeline, Location where) override {
    for (const LibraryEntry& entry : entries_) {
      if (entry.pipeline.name() != pipeline.name()) continue;
      fail("duplicate-name", where, fmt::format("the library already has a pipeline called '{}'", pipeline.name()));
    }
    entries_.push_back({pipeline});
  }

  void add(const Schedule& schedule, Location where) override {
    // Only for the diagnostics: the file keeps no source lines, so an error found later could name none.
    compile(schedule, target_);
    add(schedule.pipeline(), where);
    entries_.back().schedule = schedule;
  }

  void write(const std::string& path) const {
    if (entries_.empty()) fail("empty-library", {}, "weft_define_library added no pipeline");
    const std::string json = library_to_json(entries_);
    runtime::replace_file(path, std::as_bytes(std::span(json)));
  }

 private:
  Target target_;
  std::vector<LibraryEntry> entries_;
};

Target load_target(const std::string& name) {
  if (!name.ends_with(".json")) return Target::named(name);
  const runtime::Bytes profile = runtime::read_file(name);
  return Target::from_json({reinterpret_cast<const char*>(profile.data()), profile.size()});
}

}  // namespace
}  // namespace weft::codegen

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: generator OUTPUT.json TARGET");
  weft::codegen::ExportedLibrary library(weft::codegen::load_target(argv[2]));
  weft_define_library(library);
  library.write(argv[1]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
