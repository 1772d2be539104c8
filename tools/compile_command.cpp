#include <algorithm>
#include <set>

#include "codegen/llvm/kernel_library.h"
#include "runtime/cpu/host.h"
#include "tools/build.h"
#include "tools/input_files.h"
#include "tools/output_folder.h"
#include "tools/terminal.h"

namespace weft::tools {
namespace {

constexpr FolderKind kernel_files{"--emit-cl", "[0-9][0-9]+([0-9])_*.@(cl|ll)"};

void write_kernels(const std::vector<runtime::Plan>& plans, const std::string& root, const InputFiles& inputs) {
  OutputFolder files(kernel_files, root, inputs);
  std::set<std::string> folders;
  std::string summary;
  for (const runtime::Plan& plan : plans) {
    std::string folder = plans.size() == 1 ? "" : plan.name.empty() ? "_" : file_name(plan.name);
    if (std::ranges::count(plans, plan.target, &runtime::Plan::target) < std::ssize(plans))
      folder += "/" + file_name(plan.target);
    while (!folders.insert(folder).second) folder += '_';
    if (!folder.empty()) folder += '/';
    const std::string kind = plan.is_for_cpu() ? ".ll" : ".cl";
    for (std::size_t i = 0; i < plan.kernels.size(); ++i)
      files.add(fmt::format("{}{:03}_{}{}", folder, i, file_name(plan.kernels[i].name), kind), plan.kernels[i].source);
    summary += fmt::format("wrote {} to {}/{}\n", counted(std::ssize(plan.kernels), kind + " file"), root, folder);
  }
  files.commit();
  fmt::print("{}", printable(summary));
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
void add_beside_its_namesake(std::vector<runtime::Plan>& plans, runtime::Plan plan) {
  const auto last =
      std::find_if(plans.rbegin(), plans.rend(), [&](const runtime::Plan& p) { return p.name == plan.name; });
  const bool is_variant = last != plans.rend() && last->target != plan.target;
  plans.insert(is_variant ? last.base() : plans.end(), std::move(plan));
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
  const std::vector<CommonFlags> targets = flags.library.empty() ? std::vector{common} : for_each_target(common);
  std::vector<runtime::Plan> plans;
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
      add_beside_its_namesake(plans, std::move(build.plan));
    }
  }
  std::string product = flags.plan.empty() ? flags.cl_dir : flags.plan;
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
  inputs.write_depfile(flags.depfile, product);
  return success;
}

}  // namespace weft::tools
