#include "tests/support/batch.h"

#include <algorithm>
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

/// From its own plan's numbers to those that it will have after everything in `all`.
void renumber(Argument& argument, const Plan& all) {
  switch (argument.kind) {
    case Argument::Kind::input:
    case Argument::Kind::pitch: argument.index += all.inputs.size(); break;
    case Argument::Kind::output: argument.index += all.outputs.size(); break;
    case Argument::Kind::state: argument.index += all.state.size(); break;
    case Argument::Kind::joined:
    case Argument::Kind::constant: argument.index += all.constants.size(); break;
    case Argument::Kind::scalar: argument.index += all.scalars.size(); break;
    case Argument::Kind::formula: argument.index += all.terms.size(); break;
    case Argument::Kind::arena: argument.offset += all.arena_bytes; break;
    case Argument::Kind::image: argument.index += all.images.size(); break;
    case Argument::Kind::counters:
    case Argument::Kind::zero:
    case Argument::Kind::status:
    case Argument::Kind::first_check: break;
  }
}

void renumber_formulas(Plan& plan, const Plan& all) {
  using Source = runtime::Length::Source;
  const auto first = static_cast<runtime::Formula>(all.terms.size());
  for (runtime::Term& term : plan.terms) {
    if (term.operation == runtime::Term::Operation::length) term.value += std::ssize(all.lengths);
    term.a += first;
    term.b += first;
  }
  for (runtime::Length& length : plan.lengths) {
    length.index += length.source == Source::scalar  ? all.scalars.size()
                    : length.source == Source::input ? all.inputs.size()
                                                     : all.state.size();
    length.next += first;
    renumber(length.place, all);
  }
  for (auto* tensors : {&plan.inputs, &plan.outputs, &plan.state}) {
    for (runtime::TensorInfo& tensor : *tensors) {
      for (runtime::Formula& extent : tensor.extents) extent += first;
    }
  }
  for (runtime::Launch& launch : plan.launches) {
    if (launch.groups) *launch.groups += first;
    launch.flops_formula = launch.bytes_formula = std::nullopt;
  }
}

void append(Plan& all, Plan plan, const std::string& prefix) {
  renumber_formulas(plan, all);
  for (runtime::Launch& launch : plan.launches) {
    launch.kernel += all.kernels.size();
    for (Argument& argument : launch.arguments) renumber(argument, all);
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
  append_renamed(all.state, plan.state, prefix);
  append_renamed(all.lengths, plan.lengths, prefix);
  all.terms.insert(all.terms.end(), plan.terms.begin(), plan.terms.end());
  append_renamed(all.scalars, plan.scalars, prefix);
  for (runtime::Image image : plan.images) {
    if (image.constant) *image.constant += all.constants.size();
    all.images.push_back(image);
  }
  all.constants.insert(all.constants.end(), plan.constants.begin(), plan.constants.end());
  all.arena_bytes += round_up(plan.arena_bytes, runtime::buffer_alignment);
}

DLTensor describe(const Buffer& buffer) {
  return runtime::host_tensor(ir::to_dlpack(buffer.type()), buffer.shape(), buffer.bytes().data());
}

void add_state(runtime::Executable& executable, const std::vector<Call>& calls, std::vector<Results>& results) {
  if (executable.plan().state.empty()) return;
  executable.advance_state();
  std::vector<Buffer> state;
  for (const runtime::TensorInfo& tensor : executable.plan().state)
    state.emplace_back(*ir::from_dlpack(tensor.type), executable.kept_lengths().shape(tensor));
  std::vector<DLTensor> described(state.size());
  std::ranges::transform(state, described.begin(), describe);
  executable.read_state(described);
  auto next = state.begin();
  for (std::size_t i = 0; i < calls.size(); ++i) {
    for (std::size_t j = 0; j < calls[i].module.state().plan.state.size(); ++j) results[i].push_back(*next++);
  }
}

std::vector<Results> run_round(runtime::Context& context, runtime::Executable& executable,
                               const std::vector<Call>& calls) {
  std::vector<Results> results(calls.size());
  std::vector<DLTensor> inputs;
  std::vector<runtime::Number> scalars;
  for (const Call& call : calls) {
    const Plan& plan = call.module.state().plan;
    for (const Buffer& input : call.inputs) inputs.push_back(describe(input));
    for (std::size_t j = 0; j < plan.scalars.size(); ++j) {
      scalars.push_back(ir::to_number(*ir::from_dlpack(plan.scalars[j].type), call.params[j]));
    }
  }
  const std::vector<runtime::TensorInfo>& infos = executable.plan().outputs;
  const std::vector<Shape> shapes = executable.output_shapes(inputs, scalars);
  std::vector<runtime::Bytes> room(shapes.size());
  std::vector<DLTensor> outputs(shapes.size());
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    room[i].resize(runtime::dense_bytes(infos[i].type, shapes[i]));
    outputs[i] = runtime::host_tensor(infos[i].type, shapes[i], room[i].data());
  }
  executable.bind({inputs, outputs, scalars});
  executable.poison();
  executable.launch_all();
  executable.fetch_outputs();
  context.finish();
  executable.report_failed_check();
  for (std::size_t i = 0, next = 0; i < calls.size(); ++i) {
    for (; results[i].size() < calls[i].module.state().plan.outputs.size(); ++next) {
      Buffer& result =
          results[i].emplace_back(*ir::from_dlpack(infos[next].type), executable.lengths().shape(infos[next]));
      std::copy_n(room[next].begin(), result.bytes().size(), result.bytes().begin());
    }
  }
  add_state(executable, calls, results);
  return results;
}

}  // namespace

std::vector<std::vector<Results>> run_in_turn(const std::shared_ptr<runtime::Context>& context,
                                              const std::vector<std::vector<Call>>& rounds) {
  Plan all{.name = "batch", .arena_bytes = runtime::buffer_alignment};  // for the status word that they share
  for (std::size_t i = 0; i < rounds[0].size(); ++i)
    append(all, rounds[0][i].module.state().plan, "call" + std::to_string(i) + "_");
  runtime::Executable executable{context, std::move(all), {.use_cache = false}};
  std::vector<std::vector<Results>> results;
  for (const std::vector<Call>& calls : rounds) results.push_back(run_round(*context, executable, calls));
  return results;
}

std::vector<std::vector<Buffer>> run_together(const std::shared_ptr<runtime::Context>& context,
                                              const std::vector<Call>& calls) {
  return run_in_turn(context, {calls})[0];
}

}  // namespace weft::testing
