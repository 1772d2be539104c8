// Runs folders of cases in the layout of ONNX's backend tests. A case passes, is refused by name, or fails.
//
//     onnx_cases [--device N] [--passing FILE [--update]] [--verbose] FOLDER...
//
// A FOLDER is one case, or holds cases. Each is evaluated, compiled for the portable target and run on the CPU, and one
// with floats is run in f16 too. With --device, every Nth also runs on the default device. All must pass, or else just
// those that FILE lists, which --update rewrites.

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <set>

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

/// The same in f16, where floats may have a relative error of 1e-2 over the whole tensor.
std::string difference_in_f16(const Buffer& actual, const TensorDef& expected, double slack) {
  std::string fault = difference(actual, expected, slack);
  if (fault.empty() || !is_float(actual.type())) return fault;
  const double error = relative_error(actual, *expected.values);
  return error <= 1e-2 ? "" : fmt::format("has a relative error of {:.2g}", error);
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

Module compile_for(const Pipeline& pipeline, const Target& target) {
  Schedule schedule{pipeline};
  autoschedule(schedule, target);
  return compile(schedule, target);
}

/// A case's data.
struct Data {
  std::vector<Buffer> inputs;
  std::vector<TensorDef> outputs;
  double slack;
};

/// Throws at the first way of running `pipeline` that gives other outputs.
void check(const Pipeline& pipeline, const Data& data, bool in_f16, bool on_device) {
  const auto expect = [&](const char* where, const std::vector<Buffer>& outputs) {
    for (std::size_t i = 0; i < data.outputs.size(); ++i) {
      const std::string fault = (in_f16 ? difference_in_f16 : difference)(outputs.at(i), data.outputs[i], data.slack);
      if (fault.empty()) continue;
      throw std::runtime_error(
          fmt::format("{}{}, output '{}' {}", where, in_f16 ? " in f16" : "", pipeline.outputs()[i].name(), fault));
    }
  };
  if (!testing::survives_json(pipeline)) throw std::runtime_error("its pipeline changes on the way through JSON");
  expect("on the evaluator", evaluate(pipeline, data.inputs));
  compile_for(pipeline, Target::named("opencl"));
  expect("on the CPU", Jit{compile_for(pipeline, Target::named("cpu"))}(data.inputs));
  if (on_device) expect("on the device", Jit{compile_for(pipeline, Target::of_device())}(data.inputs));
}

Outcome run_case(const fs::path& folder, bool on_device) {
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
  Data data{.slack = absolute_tolerance(folder)};
  for (const Tensor& input : model->pipeline.inputs()) data.inputs.push_back(given.at(input.name()));
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) data.outputs.push_back(tensor("output", i));
  check(model->pipeline, data, false, on_device);

  const auto is_real = [](const Tensor& output) { return is_float(output.type()); };
  if (std::ranges::any_of(model->pipeline.outputs(), is_real) && !fs::exists(folder / "needs_f32")) {
    options.precision = f16;
    const Pipeline narrowed = load_model(folder / "model.onnx", options).pipeline;
    if (to_json({narrowed}) != to_json({model->pipeline})) check(narrowed, data, true, on_device);
  }
  return {passed};
}

struct Options {
  std::size_t device_period = 0;
  std::optional<fs::path> passing;
  bool update = false;
  bool verbose = false;
  std::vector<fs::path> cases;
};

Options parse(const std::vector<std::string>& arguments) {
  Options options;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string& word = arguments[i];
    if (word == "--device") {
      options.device_period = std::stoul(arguments.at(++i));
    } else if (word == "--passing") {
      options.passing = arguments.at(++i);
    } else if (word == "--update" || word == "--verbose") {
      (word == "--update" ? options.update : options.verbose) = true;
    } else if (fs::exists(fs::path{word} / "model.onnx")) {
      options.cases.emplace_back(word);
    } else if (!fs::is_directory(word)) {
      throw std::runtime_error("there is no folder " + word);
    } else {
      options.cases.insert(options.cases.end(), fs::directory_iterator{word}, {});
    }
  }
  std::ranges::sort(options.cases);
  return options;
}

/// Whether `list` names just the cases that pass.
bool is_current(const fs::path& list, const std::set<std::string>& passing) {
  std::ifstream file{list};
  const std::set<std::string> listed{std::istream_iterator<std::string>{file}, {}};
  for (const std::string& name : listed) {
    if (!passing.contains(name)) fmt::print("{} no longer passes\n", name);
  }
  for (const std::string& name : passing) {
    if (!listed.contains(name)) fmt::print("{} now passes: add it to {} with --update\n", name, list.string());
  }
  return listed == passing;
}

int run_all(const Options& options) {
  std::map<Outcome::Kind, std::size_t> counts;
  std::set<std::string> passing;
  for (const fs::path& folder : options.cases) {
    Outcome outcome;
    try {
      const std::size_t position = counts[passed] + counts[failed];
      outcome = run_case(folder, options.device_period > 0 && position % options.device_period == 0);
    } catch (const std::exception& error) {
      outcome = {failed, error.what()};
    }
    ++counts[outcome.kind];
    const std::string name = folder.filename().string();
    if (outcome.kind == passed) passing.insert(name);
    if (outcome.kind == failed || (outcome.kind == refused && (options.verbose || !options.passing))) {
      fmt::print("{} {}: {}\n", outcome.kind == failed ? "FAILED" : "refused", name, outcome.detail);
    }
  }
  fmt::print("{} cases: {} passed, {} refused by name, {} failed\n", options.cases.size(), counts[passed],
             counts[refused], counts[failed]);
  if (options.passing && options.update) {
    std::ofstream file{*options.passing};
    for (const std::string& name : passing) file << name << '\n';
  }
  const bool is_complete = options.passing ? is_current(*options.passing, passing) : counts[refused] == 0;
  return is_complete && counts[passed] > 0 && counts[failed] == 0 ? 0 : 1;
}

}  // namespace
}  // namespace weft::onnx

int main(int argc, char** argv) {
  try {
    return weft::onnx::run_all(weft::onnx::parse({argv + 1, argv + argc}));
  } catch (const std::exception& error) {
    fmt::print(stderr, "onnx_cases: {}\n", error.what());
    return 2;
  }
}
