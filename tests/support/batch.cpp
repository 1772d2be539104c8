#include "tests/support/batch.h"

#include <string>

#include "codegen/plan/module.h"
#include "dsl/types.h"
#include "runtime/executable.h"

namespace weft::testing {
namespace {

using runtime::Argument;
using runtime::Plan;

template <typename T>
void append_renamed(std::vector<T>& all, const std::vector<T>& more, const std::string& prefix) {
  for (const T& item : more) all.emplace_back(item).name.insert(0, prefix);
}

/// Renames the functions that hold kernels, and the macros that guard them.
std::string with_prefixes(std::string source, const std::string& prefix) {
  constexpr std::string_view opening = "))\nvoid ";
  std::vector<std::string> names;
  for (std::size_t at = source.find(opening); at != std::string::npos; at = source.find(opening, at + 1)) {
    const std::size_t start = at + opening.size();
    names.push_back(source.substr(start, source.find('(', start) - start));
  }
  for (const std::string& name : names) {
    for (const std::string& use : {" " + name + "(", "_" + name + "_defined"}) {
      for (std::size_t at = source.find(use); at != std::string::npos; at = source.find(use, at + prefix.size() + 1))
        source.insert(at + 1, prefix);
    }
  }
  return source;
}

void append(Plan& all, const Plan& plan, const std::string& prefix) {
  for (runtime::Launch launch : plan.launches) {
    launch.kernel += all.kernels.size();
    for (Argument& argument : launch.arguments) {
      switch (argument.kind) {
        case Argument::Kind::input:
        case Argument::Kind::pitch: argument.index += all.inputs.size(); break;
        case Argument::Kind::output: argument.index += all.outputs.size(); break;
        case Argument::Kind::joined:
        case Argument::Kind::constant: argument.index += all.constants.size(); break;
        case Argument::Kind::scalar: argument.index += all.scalars.size(); break;
        case Argument::Kind::arena: argument.offset += all.arena_bytes; break;
        case Argument::Kind::image: argument.index += all.images.size(); break;
        case Argument::Kind::counters:
        case Argument::Kind::zero:
        case Argument::Kind::status:
        case Argument::Kind::first_check: break;
      }
    }
    all.launches.push_back(std::move(launch));
  }
  all.offset_bits = plan.offset_bits;
  if (plan.is_for_cpu()) all.requirements = plan.requirements;
  const std::uint64_t code_start = runtime::append_code(all.code, plan.code);
  for (runtime::Kernel kernel : plan.kernels) {
    // A chain's source also defines the kernels that it joins.
    if (!plan.is_for_cpu()) kernel.source = with_prefixes(kernel.source, prefix);
    kernel.entry += code_start;
    kernel.name.insert(0, prefix);
    all.kernels.push_back(std::move(kernel));
  }
  append_renamed(all.inputs, plan.inputs, prefix);
  append_renamed(all.outputs, plan.outputs, prefix);
  append_renamed(all.scalars, plan.scalars, prefix);
  for (runtime::Image image : plan.images) {
    if (image.constant) *image.constant += all.constants.size();
    all.images.push_back(image);
  }
  all.constants.insert(all.constants.end(), plan.constants.begin(), plan.constants.end());
  all.arena_bytes += round_up(plan.arena_bytes, runtime::buffer_alignment);
}

}  // namespace

std::vector<std::vector<Buffer>> run_together(const std::shared_ptr<runtime::Context>& context,
                                              const std::vector<Call>& calls) {
  Plan all{.name = "batch", .arena_bytes = runtime::buffer_alignment};  // for the status word that they share
  std::vector<std::vector<Buffer>> results(calls.size());
  std::vector<DLTensor> inputs;
  std::vector<DLTensor> outputs;
  std::vector<runtime::Number> scalars;
  for (std::size_t i = 0; i < calls.size(); ++i) {
    const Call& call = calls[i];
    const Plan& plan = call.module.state().plan;
    append(all, plan, "call" + std::to_string(i) + "_");
    for (std::size_t j = 0; j < plan.inputs.size(); ++j) {
      inputs.push_back(runtime::host_tensor(plan.inputs[j], call.inputs[j].bytes().data()));
    }
    results[i].reserve(plan.outputs.size());
    for (const runtime::TensorInfo& output : plan.outputs) {
      Buffer& result = results[i].emplace_back(*ir::from_dlpack(output.type), output.shape);
      outputs.push_back(runtime::host_tensor(output, result.bytes().data()));
    }
    for (std::size_t j = 0; j < plan.scalars.size(); ++j) {
      scalars.push_back(ir::to_number(*ir::from_dlpack(plan.scalars[j].type), call.params[j]));
    }
  }
  runtime::Executable executable{context, std::move(all), {.use_cache = false}};
  executable.bind({inputs, outputs, scalars});
  executable.poison();
  executable.launch_all();
  executable.fetch_outputs();
  context->finish();
  executable.report_failed_check();
  return results;
}

}  // namespace weft::testing
