// From a model file to its pipeline.

#include <algorithm>
#include <cstdio>
#include <map>
#include <set>

#include "dsl/ops/support.h"
#include "models/passes.h"
#include "models/precision.h"
#include "models/tflite/load.h"

namespace weft {
namespace models {
namespace {

std::vector<std::string> quoted_names(const Graph& graph, const std::vector<ValueId>& ids) {
  std::vector<std::string> names;
  for (ValueId id : ids) names.push_back("'" + graph[id].name + "'");
  return names;
}

void check_options(const Graph& graph, const ModelOptions& options) {
  const auto require_input = [&](const std::string& name, bool found) {
    if (found) return;
    fail("unknown-tensor", {}, fmt::format("the model has no input '{}'", name),
         {"its inputs are " + join(quoted_names(graph, graph.inputs))});
  };
  for (const auto& shape : options.shapes) {
    require_input(shape.first,
                  std::ranges::any_of(graph.inputs, [&](ValueId id) { return graph[id].name == shape.first; }));
  }
  for (const auto& bound : options.constants) {
    require_input(bound.first, std::ranges::any_of(graph.values, [&](const Value& v) {
                    return v.name == bound.first && v.producer < 0;
                  }));
  }
  if (options.precision && !is_float(*options.precision)) {
    fail("bad-option", {}, "the precision is f16 or f32, not " + to_string(*options.precision));
  }
}

ValueId find_tensor(const Graph& graph, const std::string& name, const char* purpose) {
  std::vector<ValueId> similar;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    if (graph[id].internal) continue;
    if (graph[id].name == name) return id;
    if (!graph[id].constant && graph[id].name.find(name) != std::string::npos && similar.size() < 8)
      similar.push_back(id);
  }
  fail("unknown-tensor", {}, fmt::format("the model has no tensor '{}' {}", name, purpose),
       {similar.empty() ? "its outputs are " + join(quoted_names(graph, graph.outputs))
                        : "it has " + join(quoted_names(graph, similar))});
}

// The nodes that an output depends on, in order. Constants need none: their values hold their stages.
std::vector<const Node*> live_nodes(const Graph& graph) {
  std::vector<bool> needed(graph.values.size());
  for (ValueId id : graph.outputs) needed[id] = true;
  std::vector<const Node*> live;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](ValueId id) { return needed[id] && !graph[id].constant; })) continue;
    live.push_back(&*node);
    for (ValueId id : node->inputs) {
      if (id != no_value) needed[id] = true;
    }
  }
  std::ranges::reverse(live);
  return live;
}

void require_supported(const std::string& name, const Graph& graph) {
  std::map<std::pair<std::string, std::string>, std::vector<const Node*>> faults;
  std::set<ValueId> cuts;
  const auto offer = [&](ValueId id) {
    if (id != no_value && graph[id].known && !graph[id].constant && !graph[id].internal && graph[id].producer >= 0)
      cuts.insert(id);
  };
  for (const Node* node : live_nodes(graph)) {
    if (graph[node->outputs[0]].known) continue;
    std::ranges::for_each(node->inputs, offer);
    const auto* unsupported = std::get_if<Unsupported>(&node->operation);
    if (unsupported != nullptr && !unsupported->reason.empty()) faults[{node->op, unsupported->reason}].push_back(node);
  }
  if (std::ranges::all_of(graph.outputs, [&](ValueId id) { return graph[id].known; })) return;
  std::ranges::for_each(graph.outputs, offer);

  std::vector<std::string> ops, notes;
  for (const auto& [fault, nodes] : faults) {
    if (ops.empty() || ops.back() != fault.first) ops.push_back(fault.first);
    const std::string others = nodes.size() > 1 ? fmt::format(" and {} more", nodes.size() - 1) : "";
    notes.push_back(
        fmt::format("{} at '{}'{}: {}", fault.first, graph[nodes[0]->outputs[0]].name, others, fault.second));
  }
  std::vector<std::string> flags;
  for (const std::string& cut : quoted_names(graph, {cuts.begin(), cuts.end()})) flags.push_back("--output " + cut);
  notes.push_back(flags.empty() ? "no operator comes before these, so --output cannot cut them off"
                                : "to run the model up to there, cut it with " + join(flags, " "));
  fail("unsupported-operator", {}, fmt::format("model '{}' has operators that Weft cannot run: {}", name, join(ops)),
       std::move(notes));
}

void keep_every_tensor(Graph& graph) {
  const std::set<ValueId> own(graph.outputs.begin(), graph.outputs.end());
  for (const Node* node : live_nodes(graph)) {
    for (ValueId id : node->outputs) {
      if (!own.contains(id) && !graph[id].internal) graph.outputs.push_back(id);
    }
  }
}

// The tensor of each value that an output depends on.
std::vector<Tensor> define_values(const Graph& graph) {
  std::vector<Tensor> tensors;
  for (const Value& value : graph.values) tensors.push_back(value.tensor);
  for (const Node* node : live_nodes(graph)) {
    std::vector<Tensor> inputs;
    for (ValueId id : node->inputs) inputs.push_back(id == no_value ? Tensor() : tensors[id]);
    const std::vector<Tensor> results = graph.define(*node, inputs);
    for (std::size_t i = 0; i < node->outputs.size(); ++i) tensors[node->outputs[i]] = results[i];
  }
  return tensors;
}

// A stage of its own for each output, with the file's name. Names that repeat get a suffix.
std::vector<Tensor> output_stages(const Graph& graph, const std::vector<Tensor>& tensors) {
  std::set<std::string> names;
  for (ValueId id : graph.inputs) names.insert(graph[id].name);
  std::vector<Tensor> outputs;
  for (ValueId id : graph.outputs) {
    std::string name = graph[id].name;
    for (int copy = 1; !names.insert(name).second; ++copy) name = fmt::format("{}.{}", graph[id].name, copy);
    const Tensor& tensor = tensors[id];
    outputs.push_back(ir::is_stage(tensor) && tensor.name() == name
                          ? tensor
                          : ops::map(name, tensor, [](const Expr& x) { return x; }));
  }
  return outputs;
}

std::vector<TensorInfo> describe(const Graph& graph, const std::vector<ValueId>& ids) {
  std::vector<TensorInfo> infos;
  for (ValueId id : ids) {
    TensorInfo& info = infos.emplace_back(TensorInfo{graph[id].quantization});
    if (graph[id].producer < 0) continue;
    info.op = graph.nodes[graph[id].producer].op;
    info.op_index = graph.nodes[graph[id].producer].op_index;
  }
  return infos;
}

PrecisionOptions precision_options(const Graph& graph, const ModelOptions& options, std::size_t own_outputs) {
  PrecisionOptions result{options.precision, own_outputs};
  for (const Value& value : graph.values) {
    if (!value.internal) result.tensors.insert(value.name);
  }
  for (const std::string& name : options.keep_f32)
    result.keep_f32.insert(graph[find_tensor(graph, name, "to keep as f32")].name);
  return result;
}

bool has_tflite_identifier(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  char start[8] = {};
  return file && std::fread(start, 1, sizeof start, file.get()) == sizeof start &&
         std::string_view(start + 4, 4) == "TFL3";
}

}  // namespace

Model build_model(const std::string& name, Graph graph, const ModelOptions& options) {
  check_options(graph, options);
  if (!options.outputs.empty()) {
    std::vector<ValueId> cuts;
    for (const std::string& cut : options.outputs) cuts.push_back(find_tensor(graph, cut, "to cut at"));
    graph.outputs = cuts;
  }
  if (graph.outputs.empty()) fail("bad-model", {}, fmt::format("model '{}' has no outputs", name));
  require_supported(name, graph);
  const std::size_t own_outputs = graph.outputs.size();
  if (options.keep_tensors) keep_every_tensor(graph);
  fold_batch_norms(graph);

  const std::vector<Tensor> tensors = define_values(graph);
  const std::vector<Tensor> outputs = assign_layouts(output_stages(graph, tensors));
  std::vector<Tensor> inputs;
  for (ValueId id : graph.inputs) inputs.push_back(tensors[id]);
  return {assign_precision(Pipeline(name, inputs, outputs, {}, {}), precision_options(graph, options, own_outputs)),
          describe(graph, graph.inputs),
          describe(graph, graph.outputs),
          own_outputs,
          graph.notes,
          graph.side_files};
}

}  // namespace models

Model load_model(const std::string& path, const ModelOptions& options) {
  if (options.batch && *options.batch < 1)
    fail("bad-option", {}, fmt::format("the batch is at least 1, not {}", *options.batch));
  const std::string file = path.substr(path.find_last_of('/') + 1);
  const std::string name = file.substr(0, file.find_last_of('.'));
  const bool is_tflite = path.ends_with(".tflite") || models::has_tflite_identifier(path);
  if (!is_tflite && !options.signature.empty())
    fail("bad-option", {}, fmt::format("'{}' is not a TFLite file, so it has no signatures", path));
  Model model = is_tflite ? tflite::load(name, path, options)
                          : models::build_model(name, models::import_onnx(path, options), options);
  model.files.insert(model.files.begin(), path);
  return model;
}

}  // namespace weft
