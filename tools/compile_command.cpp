#include "codegen/llvm/kernel_library.h"
#include "runtime/files.h"
#include "tools/build.h"
#include "tools/terminal.h"

namespace weft::tools {
namespace {

void write_kernels(const std::vector<runtime::Plan>& plans, const std::string& root) {
  for (const runtime::Plan& plan : plans) {
    const std::string folder = plans.size() == 1 ? root : root + "/" + file_name(plan.name);
    runtime::make_folders(folder);
    for (std::size_t i = 0; i < plan.kernels.size(); ++i) {
      write_text(fmt::format("{}/{:03}_{}.cl", folder, i, file_name(plan.kernels[i].name)), plan.kernels[i].source);
    }
    fmt::print("wrote {} to {}\n", counted(std::ssize(plan.kernels), ".cl file"), printable(folder));
  }
}

}  // namespace

int compile_command(const std::vector<std::string>& words, const CommonFlags& common, const CompileFlags& flags) {
  if (flags.plan.empty() && flags.library.empty() && flags.cl_dir.empty()) {
    reject("say what to write: -o FILE.weft, --library DIR or --emit-cl DIR");
  }
  for (const std::string_view ending : {".tflite", ".onnx", ".json", ".jsonl"}) {
    if (flags.plan.ends_with(ending))
      reject(fmt::format("-o writes a plan, so name it FILE.weft, not '{}'", flags.plan));
  }
  std::vector<Source> sources;
  for (const std::string& word : words) {
    for (Source& source : load_named(word, common.source)) sources.push_back(std::move(source));
  }
  if (!flags.plan.empty() && sources.size() > 1) {
    reject(
        fmt::format("a plan holds one pipeline, not {}; choose one with --pipeline, or use --library", sources.size()));
  }

  Workbench bench(common);
  std::vector<runtime::Plan> plans;
  for (const Source& source : sources) {
    Build build = bench.build(source);
    bench.note_records_used(build, true);
    plans.push_back(std::move(build.plan));
  }
  if (!flags.plan.empty()) {
    runtime::write_plan(plans[0], flags.plan);
    fmt::print("wrote {}: {} for target '{}'\n", printable(flags.plan), counted(std::ssize(plans[0].kernels), "kernel"),
               printable(plans[0].target));
  }
  if (!flags.library.empty()) {
    const std::string name = flags.name.empty() ? file_name(plans[0].name) : flags.name;
    const codegen::LibraryFiles files = codegen::write_kernel_library(plans, {name, flags.library, flags.host});
    fmt::print("wrote {} and {}\n", printable(files.header), printable(files.archive));
  }
  if (!flags.cl_dir.empty()) write_kernels(plans, flags.cl_dir);
  return success;
}

}  // namespace weft::tools
