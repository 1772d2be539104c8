#include <algorithm>
#include <set>
#include <utility>

#include "codegen/llvm/kernel_library.h"
#include "codegen/plan/pass_texts.h"
#include "runtime/cpu/host.h"
#include "schedules/bands.h"
#include "tools/build.h"
#include "tools/input_files.h"
#include "tools/output_folder.h"
#include "tools/terminal.h"

namespace weft::tools {
namespace {

constexpr FolderKind kernel_files{"--emit-cl", "[0-9][0-9]+([0-9])_*.@(cl|ll)"};
constexpr FolderKind pass_files{"--emit-ir", "[0-9][0-9]+([0-9])_*.[0-9][0-9]_*.ir"};

using Files = std::vector<std::pair<std::string, std::string>>;  // names and contents

const char* source_ending(const runtime::Plan& plan) { return plan.is_for_cpu() ? ".ll" : ".cl"; }

std::string stem_of(std::size_t number, const std::string& kernel) {
  return fmt::format("{:03}_{}", number, file_name(kernel));
}

/// Where there are several plans, each has a subfolder. These names end with a slash.
std::vector<std::string> subfolders_of(const std::vector<runtime::Plan>& plans) {
  std::set<std::string> taken;
  std::vector<std::string> folders;
  for (const runtime::Plan& plan : plans) {
    std::string folder = plans.size() == 1 ? "" : plan.name.empty() ? "_" : file_name(plan.name);
    if (std::ranges::count(plans, plan.target, &runtime::Plan::target) < std::ssize(plans))
      folder += "/" + file_name(plan.target);
    while (!taken.insert(folder).second) folder += '_';
    folders.push_back(folder.empty() ? folder : folder + '/');
  }
  return folders;
}

/// `contents` has the files of each plan.
void write_folder(const FolderKind& kind, const std::string& root, const std::vector<runtime::Plan>& plans,
                  const std::vector<Files>& contents, const InputFiles& inputs) {
  OutputFolder files(kind, root, inputs);
  const std::vector<std::string> folders = subfolders_of(plans);
  std::string summary;
  for (std::size_t i = 0; i < plans.size(); ++i) {
    for (const auto& [name, text] : contents[i]) files.add(folders[i] + name, text);
    const std::string ending = &kind == &pass_files ? ".ir" : source_ending(plans[i]);
    summary += fmt::format("wrote {} to {}/{}\n", counted(std::ssize(contents[i]), ending + " file"), root, folders[i]);
  }
  files.commit();
  fmt::print("{}", printable(summary));
}

void write_kernels(const std::vector<runtime::Plan>& plans, const std::string& root, const InputFiles& inputs) {
  std::vector<Files> contents;
  for (const runtime::Plan& plan : plans) {
    Files& files = contents.emplace_back();
    for (std::size_t i = 0; i < plan.kernels.size(); ++i)
      files.emplace_back(stem_of(i, plan.kernels[i].name) + source_ending(plan), plan.kernels[i].source);
  }
  write_folder(kernel_files, root, plans, contents, inputs);
}

/// Launches that share a kernel give it once, with the names of the first.
Files passes_of(const Build& build, const Target& target) {
  if (!build.schedule) reject(fmt::format("'{}' is already compiled, so it has no loop IR to write", build.plan.name));
  const std::vector<const Schedule*> bands = ir::with_bands(*build.schedule);
  Files files;
  for (std::size_t i = 0; i < build.sources.size(); ++i) {
    const auto& [name, band, root] = build.sources[i];
    int number = 0;
    for (ir::PassText& after : ir::pass_texts(*bands[band], root, target))
      files.emplace_back(fmt::format("{}.{:02}_{}.ir", stem_of(i, name), number++, after.pass), std::move(after.text));
  }
  return files;
}

std::vector<Source> load_all(const std::vector<std::string>& words, const SourceFlags& how, const CompileFlags& flags) {
  std::vector<Source> sources;
  for (const std::string& word : words) {
    for (Source& source : load_named(word, how)) sources.push_back(std::move(source));
  }
  if (!flags.plan.empty() && sources.size() > 1) {
    reject(
        fmt::format("a plan holds one pipeline, not {}; choose one with --pipeline, or use --library", sources.size()));
  }
  return sources;
}

/// For a host of another architecture, "cpu" is what all of its processors can run.
std::string target_on_host(const std::string& target, const std::string& host) {
  if (target != runtime::host_cpu_selector || host.empty() || host.starts_with(runtime::host_cpu().version))
    return target;
  if (host.starts_with("aarch64") || host.starts_with("x86_64")) return host[0] == 'a' ? "cpu:aarch64" : "cpu:x86-64";
  reject(fmt::format("kernels run only on x86-64 and AArch64 processors, so the host '{}' has no target 'cpu'", host));
}

/// A library makes one function of neighbouring plans that differ only in their targets.
std::ptrdiff_t place_beside_its_namesake(const std::vector<runtime::Plan>& plans, const runtime::Plan& plan) {
  const auto last =
      std::find_if(plans.rbegin(), plans.rend(), [&](const runtime::Plan& p) { return p.name == plan.name; });
  const bool is_variant = last != plans.rend() && last->target != plan.target;
  return (is_variant ? last.base() : plans.end()) - plans.begin();
}

}  // namespace

int compile_command(const std::vector<std::string>& words, const CommonFlags& common, const CompileFlags& flags) {
  if (flags.plan.empty() && flags.library.empty() && flags.cl_dir.empty() && flags.ir_dir.empty()) {
    reject("say what to write: -o FILE.weft, --library DIR, --emit-cl DIR or --emit-ir DIR");
  }
  for (const std::string_view ending : {".tflite", ".onnx", ".json", ".jsonl"}) {
    if (flags.plan.ends_with(ending))
      reject(fmt::format("-o writes a plan, so name it FILE.weft, not '{}'", flags.plan));
  }
  const std::vector<CommonFlags> targets = flags.library.empty() ? std::vector{common} : for_each_target(common);
  std::vector<runtime::Plan> plans;
  std::vector<Files> passes;  // beside the plans, for --emit-ir
  std::set<std::string> done;
  InputFiles inputs(common);
  for (CommonFlags own : targets) {
    own.target = target_on_host(own.target, flags.host);
    const std::vector<Source> sources = load_all(words, own.source, flags);
    for (const Source& source : sources) inputs.add(source);
    inputs.protect_from("-o", flags.plan);
    inputs.protect_from("--depfile", flags.depfile);
    Workbench bench(own);
    if (targets.size() > 1) {
      if (!done.insert(bench.target().name).second) continue;
      note(fmt::format("compiling for target '{}'", bench.target().name));
    }
    for (const Source& source : sources) {
      if (source.plan && done.size() > 1) continue;
      Build build = bench.build(source);
      bench.note_records_used(build, true);
      const std::ptrdiff_t place = place_beside_its_namesake(plans, build.plan);
      if (!flags.ir_dir.empty()) passes.insert(passes.begin() + place, passes_of(build, bench.target()));
      plans.insert(plans.begin() + place, std::move(build.plan));
    }
  }
  std::string product = !flags.plan.empty() ? flags.plan : !flags.cl_dir.empty() ? flags.cl_dir : flags.ir_dir;
  if (!flags.plan.empty()) {
    runtime::write_plan(plans[0], flags.plan);
    fmt::print("wrote {}: {} for target '{}'\n", printable(flags.plan), counted(std::ssize(plans[0].kernels), "kernel"),
               printable(plans[0].target));
  }
  if (!flags.library.empty()) {
    const std::string name = flags.name.empty() ? file_name(plans[0].name) : flags.name;
    const codegen::LibraryFiles files = codegen::write_kernel_library(plans, {name, flags.library, flags.host});
    fmt::print("wrote {} and {}\n", printable(files.header), printable(files.archive));
    product = files.archive;
  }
  if (!flags.cl_dir.empty()) write_kernels(plans, flags.cl_dir, inputs);
  if (!flags.ir_dir.empty()) write_folder(pass_files, flags.ir_dir, plans, passes, inputs);
  inputs.write_depfile(flags.depfile, product);
  return success;
}

}  // namespace weft::tools
