// With a kernel library's SOURCES, this makes the program that exports their pipelines, and those of its MODELS.

#include "dsl/error.h"
#include "tools/build.h"
#include "tools/flags.h"
#include "tools/input_files.h"
#include "tools/terminal.h"
#include "weft/compile.h"
#include "weft/library.h"

namespace weft::tools {
namespace {

class ExportedLibrary final : public Library {
 public:
  explicit ExportedLibrary(SourceFlags flags) : flags_(std::move(flags)) {}

  /// Once for each target, as the sources may define or schedule their pipelines by it.
  void define(const std::vector<CommonFlags>& targets) {
    for (const CommonFlags& flags : targets) {
      target_ = Workbench(flags).target();
      target_word_ = targets.size() > 1 ? flags.target : "";
      weft_define_library(*this);
    }
  }

  const Target& target() const override { return target_; }

  void add(const Pipeline& pipeline, Location where) override {
    for (const codegen::LibraryEntry& entry : entries_) {
      if (entry.pipeline.name() != pipeline.name() || entry.target != target_word_) continue;
      fail("duplicate-name", where, fmt::format("the library already has a pipeline called '{}'", pipeline.name()));
    }
    entries_.push_back({.pipeline = pipeline, .target = target_word_});
  }

  void add(const Schedule& schedule, Location where) override {
    // Only for the diagnostics: the file keeps no source lines, so an error found later could name none.
    compile(schedule, target_);
    add(schedule.pipeline(), where);
    entries_.back().schedule = schedule;
  }

  void define_operator(std::string name, CustomOperator definition) override {
    flags_.custom_operators[std::move(name)] = std::move(definition);
  }

  void add_model(const std::string& word, InputFiles& inputs) {
    for (const Source& source : load_named(word, flags_)) {
      inputs.add(source);
      const Pipeline& loaded = source.schedule.value().pipeline();
      const Pipeline named{source.name, loaded.inputs(), loaded.outputs(), loaded.params(), loaded.state()};
      entries_.push_back({named, source.scheduled_by_hand ? source.schedule : std::nullopt, source.quantization});
    }
  }

  void write(const std::string& path) const {
    if (entries_.empty()) fail("empty-library", {}, "weft_define_library added no pipeline");
    write_text(path, codegen::library_to_json(entries_));
  }

 private:
  Target target_;
  std::string target_word_;
  SourceFlags flags_;
  std::vector<codegen::LibraryEntry> entries_;
};

}  // namespace
}  // namespace weft::tools

int main(int argc, char** argv) {
  using namespace weft::tools;
  CLI::App app{"Exports a kernel library's pipelines", "generator"};
  std::string path;
  std::string depfile;
  std::vector<std::string> models;
  CommonFlags flags{.target = "opencl"};
  app.add_option("FILE.json", path)->required();
  app.add_option("MODEL", models);
  app.add_option("--depfile", depfile, "List the files that were read, for Make or Ninja")->type_name("FILE");
  add_common_flags(app, flags);
  return run_program(app, argc, argv, [&] {
    ExportedLibrary library(flags.source);
    library.define(for_each_target(flags));
    InputFiles inputs(flags);
    for (const std::string& word : models) library.add_model(word, inputs);
    inputs.protect_from("the export", path);
    inputs.write_depfile(depfile, path);
    library.write(path);
    return success;
  });
}
