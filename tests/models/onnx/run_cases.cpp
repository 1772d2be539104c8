// Runs folders of cases in the layout of ONNX's backend tests. A case passes, is refused by name, or fails.
//
//     onnx_cases [--compile | --device] [--at-least N] [--verbose] FOLDER...
//
// A FOLDER is one case, or holds cases. They are evaluated; --compile also schedules and compiles each for the portable
// target, and --device runs them on the default device instead. Unless --at-least is given, all must pass.

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>

#include "dsl/error.h"
#include "dsl/types.h"
#include "models/onnx/model_file.h"
#include "tests/support/through_json.h"
#include "weft/autoschedule.h"
#include "weft/compile.h"
#include "weft/model.h"

namespace weft::onnx {
namespace {

namespace fs = std::filesystem;

enum class Mode : std::uint8_t { evaluate, compile, device };

/// The inputs that set a shape or choose a branch, and so are bound as constants.
bool sets_shape(const std::string& op, std::size_t position) {
  static const std::map<std::string, std::vector<std::size_t>> positions{
      {"CenterCropPad", {1}},  {"ConstantOfShape", {0}}, {"CumSum", {1}},      {"Expand", {1}},  {"If", {0}},
      {"OneHot", {1}},         {"Pad", {1, 3}},          {"Range", {0, 1, 2}}, {"Reshape", {1}}, {"Resize", {1, 2, 3}},
      {"Slice", {1, 2, 3, 4}}, {"Split", {1}},           {"Squeeze", {1}},     {"Tile", {1}},    {"TopK", {1}},
      {"Unsqueeze", {1}},      {"Upsample", {1}}};
  if (op.starts_with("Reduce")) return position == 1;
  return positions.contains(op) && std::ranges::count(positions.at(op), position) > 0;
}

bool sets_shape(const GraphDef& graph, const std::string& input) {
  return std::ranges::any_of(graph.nodes, [&](const NodeDef& node) {
    return std::ranges::count(node.inputs, input) > 0 &&
           sets_shape(node.op, std::ranges::find(node.inputs, input) - node.inputs.begin());
  });
}

bool names_a_culprit(const std::string& message, const GraphDef& graph) {
  const auto mentions = [&](const std::string& name) { return message.find(name) != std::string::npos; };
  return std::ranges::any_of(graph.nodes, [&](const NodeDef& node) { return mentions(node.op); }) ||
         std::ranges::any_of(graph.inputs, [&](const PortDef& port) { return mentions("'" + port.name + "'"); }) ||
         std::ranges::any_of(graph.outputs, [&](const PortDef& port) { return mentions("'" + port.name + "'"); });
}

/// How `actual` differs from `expected`, or nothing. Floats get the tolerance of ONNX's own runner: 1e-3 of the value
/// plus `slack`. Integers may differ by a `slack` of one or more.
std::string difference(const Buffer& actual, const TensorDef& expected, double slack) {
  if (!expected.values || actual.type() != expected.values->type() || actual.shape() != expected.shape) {
    return fmt::format("is {} {}, not {} {}", shape_text(actual.shape()), to_string(actual.type()),
                       shape_text(expected.shape), name_of(expected.type));
  }
  const bool is_real = is_float(actual.type());
  for (std::int64_t i = 0; i < actual.size(); ++i) {
    const double got = actual.get(i);
    const double want = expected.values->get(i);
    const bool is_close = std::isfinite(want) && std::abs(got - want) <= slack + (is_real ? 1e-3 * std::abs(want) : 0);
    if (!is_close && got != want && !(std::isnan(got) && std::isnan(want))) {
      return fmt::format("has {} at element {}, not {}", got, i, want);
    }
  }
  return is_real || slack >= 1 || actual == *expected.values ? "" : "differs in its low bits";
}

/// 1e-7, as in ONNX's runner, unless the case says otherwise.
double absolute_tolerance(const fs::path& folder) {
  double tolerance = 1e-7;
  if (std::ifstream file{folder / "tolerance.txt"}) file >> tolerance;
  return tolerance;
}

struct Outcome {
  enum class Kind : std::uint8_t { passed, refused, failed };
  Kind kind;
  std::string detail;
};
using enum Outcome::Kind;

std::vector<Buffer> run(const Pipeline& pipeline, const std::vector<Buffer>& inputs, Mode mode) {
  if (mode == Mode::evaluate) return evaluate(pipeline, inputs);
  const Target target = mode == Mode::device ? Target::of_device() : Target::named("opencl");
  Schedule schedule{pipeline};
  autoschedule(schedule, target);
  const Module module = compile(schedule, target);
  return mode == Mode::device ? Jit{module}(inputs) : evaluate(pipeline, inputs);
}

Outcome run_case(const fs::path& folder, Mode mode) {
  const auto tensor = [&](const char* role, std::size_t i) {
    return read_tensor(folder / "test_data_set_0" / fmt::format("{}_{}.pb", role, i));
  };
  GraphDef graph = read_model(folder / "model.onnx").graph;
  std::erase_if(graph.inputs, [&](const PortDef& input) {
    return std::ranges::count(graph.initializers, input.name, &TensorDef::name) > 0;
  });
  ModelOptions options;
  std::map<std::string, Buffer> given;
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    const PortDef& input = graph.inputs[i];
    if (!to_type(input.type)) continue;
    const Buffer values = *tensor("input", i).values;
    (sets_shape(graph, input.name) ? options.constants : given).emplace(input.name, values);
    if (given.contains(input.name)) options.shapes[input.name] = values.shape();
  }

  std::optional<Model> model;
  try {
    model = load_model(folder / "model.onnx", options);
  } catch (const Error& error) {
    return {names_a_culprit(error.what(), graph) ? refused : failed, error.what()};
  }
  if (!testing::survives_json(model->pipeline)) return {failed, "its pipeline changes on the way through JSON"};
  std::vector<Buffer> inputs;
  for (const Tensor& input : model->pipeline.inputs()) inputs.push_back(given.at(input.name()));
  const std::vector<Buffer> outputs = run(model->pipeline, inputs, mode);
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
    const std::string fault = difference(outputs.at(i), tensor("output", i), absolute_tolerance(folder));
    if (!fault.empty()) return {failed, fmt::format("output '{}' {}", graph.outputs[i].name, fault)};
  }
  return {passed};
}

int run_all(const std::vector<std::string>& arguments) {
  Mode mode = Mode::evaluate;
  bool verbose = false;
  std::optional<std::size_t> least;
  std::vector<fs::path> cases;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string& word = arguments[i];
    if (word == "--compile" || word == "--device") {
      mode = word == "--compile" ? Mode::compile : Mode::device;
    } else if (word == "--verbose") {
      verbose = true;
    } else if (word == "--at-least") {
      least = std::stoul(arguments.at(++i));
    } else if (fs::exists(fs::path{word} / "model.onnx")) {
      cases.emplace_back(word);
    } else if (!fs::is_directory(word)) {
      throw std::runtime_error("there is no folder " + word);
    } else {
      cases.insert(cases.end(), fs::directory_iterator{word}, {});
    }
  }
  std::ranges::sort(cases);

  std::map<Outcome::Kind, std::size_t> counts;
  for (const fs::path& folder : cases) {
    Outcome outcome;
    try {
      outcome = run_case(folder, mode);
    } catch (const std::exception& error) {
      outcome = {failed, error.what()};
    }
    ++counts[outcome.kind];
    if (outcome.kind == failed || (outcome.kind == refused && (verbose || !least))) {
      fmt::print("{} {}: {}\n", outcome.kind == failed ? "FAILED" : "refused", folder.filename().string(),
                 outcome.detail);
    }
  }
  fmt::print("{} cases: {} passed, {} refused by name, {} failed\n", cases.size(), counts[passed], counts[refused],
             counts[failed]);
  return !cases.empty() && counts[failed] == 0 && counts[passed] >= least.value_or(cases.size()) ? 0 : 1;
}

}  // namespace
}  // namespace weft::onnx

int main(int argc, char** argv) {
  try {
    return weft::onnx::run_all({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    fmt::print(stderr, "onnx_cases: {}\n", error.what());
    return 2;
  }
}
