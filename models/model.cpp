// From a model file to its pipeline.

#include <algorithm>
#include <cstdio>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "dsl/ops/support.h"
#include "dsl/traverse.h"
#include "models/computed_lengths.h"
#include "models/factors.h"
#include "models/matching.h"
#include "models/passes.h"
#include "models/precision.h"
#include "models/siblings.h"
#include "models/state.h"
#include "models/tflite/load.h"
#include "models/twins.h"

namespace weft {
namespace models {
namespace {

std::vector<std::string> quoted_names(const Graph& graph, const std::vector<ValueId>& ids) {
  std::vector<std::string> names;
  for (ValueId id : ids) names.push_back("'" + graph[id].name + "'");
  return names;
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

// The outputs, and the next value of each state.
std::vector<ValueId> result_values(const Graph& graph) {
  std::vector<ValueId> results = graph.outputs;
  for (const Kept& kept : graph.state) results.push_back(kept.next);
  return results;
}

// The nodes that a result depends on, in order. A value that reads no input holds its stages, and needs only those
// that compute its lengths.
std::vector<const Node*> live_nodes(const Graph& graph) {
  std::vector<bool> needed(graph.values.size());
  for (ValueId id : result_values(graph)) needed[id] = true;
  std::vector<const Node*> live;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](ValueId id) { return needed[id] && !graph[id].constant; })) continue;
    if (std::ranges::any_of(node->outputs, [&](ValueId id) { return needed[id] && !graph[id].reads_no_input(); }))
      live.push_back(&*node);
    for (ValueId id : node->counts) needed[id] = true;
    for (ValueId id : node->inputs) {
      if (id != no_value) needed[id] = true;
    }
  }
  std::ranges::reverse(live);
  return live;
}

// Cuts the model, and drops the state that only the rest of it reads.
void cut(Graph& graph, const std::vector<std::string>& names) {
  std::vector<ValueId> cuts;
  for (const std::string& name : names) cuts.push_back(find_tensor(graph, name, "to cut at"));
  graph.outputs = cuts;
  const std::vector<Kept> all = std::exchange(graph.state, {});
  for (std::size_t count = SIZE_MAX; count != graph.state.size();) {
    count = graph.state.size();
    const std::vector<ValueId> results = result_values(graph);
    std::set<ValueId> read(results.begin(), results.end());
    for (const Node* node : live_nodes(graph)) read.insert(node->inputs.begin(), node->inputs.end());
    graph.state = all;
    // State that has lengths stays, as shapes may use them.
    std::erase_if(graph.state,
                  [&](const Kept& kept) { return !read.contains(kept.value) && graph[kept.value].shape.is_static(); });
  }
}

void require_supported(const std::string& name, const Graph& graph) {
  std::map<std::pair<std::string, std::string>, std::vector<const Node*>> faults;
  std::set<ValueId> cuts;
  const auto offer = [&](ValueId id) {
    if (id != no_value && graph[id].known && !graph[id].reads_no_input() && !graph[id].internal &&
        graph[id].producer >= 0)
      cuts.insert(id);
  };
  for (const Node* node : live_nodes(graph)) {
    if (graph[node->outputs[0]].known) continue;
    std::ranges::for_each(node->inputs, offer);
    const auto* unsupported = std::get_if<Unsupported>(&node->operation);
    if (unsupported != nullptr && !unsupported->reason.empty()) faults[{node->op, unsupported->reason}].push_back(node);
  }
  if (std::ranges::all_of(result_values(graph), [&](ValueId id) { return graph[id].known; })) return;
  std::ranges::for_each(graph.outputs, offer);

  std::vector<std::string> ops, notes, bounds;
  for (const auto& [fault, nodes] : faults) {
    if (graph.missing_bounds.contains(fault.second)) bounds.push_back(graph.missing_bounds.at(fault.second));
    if (ops.empty() || ops.back() != fault.first) ops.push_back(fault.first);
    const std::string others = nodes.size() > 1 ? fmt::format(" and {} more", nodes.size() - 1) : "";
    notes.push_back(
        fmt::format("{} at '{}'{}: {}", fault.first, graph[nodes[0]->outputs[0]].name, others, fault.second));
    if (const std::string& fix = std::get<Unsupported>(nodes[0]->operation).flags; !fix.empty())
      notes.push_back("its operands have run-time extents; if those are to blame, fix them with " + fix);
  }
  if (!bounds.empty() && bounds.size() == faults.size()) {
    const std::set<std::string> distinct(bounds.begin(), bounds.end());
    fail("unbounded-length", {},
         fmt::format("data decides a shape in model '{}'; give the most that it can be, as N in {}", name,
                     join({distinct.begin(), distinct.end()}, " ")),
         std::move(notes));
  }
  if (!graph.disagreement.empty()) {
    fail("bad-shape", {}, fmt::format("model '{}' cannot run at these shapes: {}", name, graph.disagreement),
         std::move(notes));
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
  for (const Kept& kept : graph.state) names.insert(graph[kept.value].name);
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

void check_next_value(const Graph& graph, const Kept& kept) {
  const Value &old = graph[kept.value], &next = graph[kept.next];
  const auto fits = [](const Extent& room, const Extent& extent) {
    return room.is_static() ? room.is(extent) : !room.is(extent);
  };
  if (next.type == old.type && std::ranges::equal(old.shape, next.shape, fits)) return;
  std::vector<std::string> notes{
      "a dimension of state is one number if calls keep it, and a range if they change it, as in "
      "--dim batch=1 --dim past=0..512"};
  fail("bad-shape", {},
       fmt::format("the state '{}' ({} {}) cannot keep '{}' ({} {})", old.name, ir::extents_text(old.shape),
                   to_string(old.type), next.name, ir::extents_text(next.shape), to_string(next.type)),
       std::move(notes));
}

std::vector<State> state_stages(const Graph& graph, const std::vector<Tensor>& tensors) {
  std::vector<State> state;
  for (const Kept& kept : graph.state) {
    check_next_value(graph, kept);
    const Tensor& next = tensors[kept.next];
    state.push_back(
        {tensors[kept.value],
         ir::is_stage(next) ? next : ops::map(graph[kept.next].name + ".next", next, [](const Expr& x) { return x; })});
  }
  return state;
}

void note_growing_state(const Pipeline& pipeline, std::vector<std::string>& notes) {
  const Updates updates = updates_of(pipeline);
  const auto note_first = [&](const char* text, const auto& holds) {
    const auto found = std::ranges::find_if(pipeline.state(), holds);
    if (found != pipeline.state().end()) notes.push_back(fmt::format("the state '{}' {}", found->tensor.name(), text));
  };
  note_first("starts with zeros in it, as its range does not start at 0", [](const State& each) {
    return std::ranges::any_of(each.tensor.extents(), [](const Extent& e) { return !e.is_static() && e.min() > 0; });
  });
  note_first("is copied at each call, as its next value does not only append to it", [&](const State& each) {
    return !each.tensor.extents().is_static() && !updates.contains(each.next.node());
  });
}

// The smallest output that is never empty makes the checks. Failing that a scalar does, in a kernel that always runs.
Pipeline with_checks(const Pipeline& pipeline, std::size_t own_outputs, const std::vector<Condition>& conditions) {
  if (conditions.empty()) return pipeline;
  std::vector<Tensor> results = results_of(pipeline);
  const std::span<Tensor> candidates(results.data(), own_outputs > 0 ? own_outputs : results.size());
  const auto cost = [](const Tensor& t) {
    return ir::product_of(t.extents()).min() == 0 ? INT64_MAX : element_count(t.shape());
  };
  Tensor& smallest = *std::ranges::min_element(candidates, {}, cost);
  if (cost(smallest) < INT64_MAX) {
    smallest = checked(smallest, conditions);
  } else {
    const Tensor fits = checked(compute("lengths.fit", {}, true, {}), conditions);
    smallest =
        ops::map(smallest.name(), smallest, [&](const Expr& x) { return require(fits(), x, "the lengths fit"); });
  }
  return with_results(pipeline, results);
}

// The counts that a result may depend on. Drops the conditions on any other.
std::vector<ValueId> live_counts(const Graph& graph, std::vector<Condition>& conditions) {
  std::vector<ValueId> counts;
  std::set<ir::Var> lengths;
  for (const Node* node : live_nodes(graph)) {
    for (const ValueId id : node->outputs) {
      if (graph[id].length) lengths.insert(ir::as_length(*graph[counts.emplace_back(id)].length));
    }
  }
  const auto is_dead = [&](const ir::Var& var) {
    return !lengths.contains(var) && !graph.length_flags.contains(var->name);
  };
  std::erase_if(conditions, [&](const Condition& c) { return std::ranges::any_of(ir::free_vars(c.slack), is_dead); });
  return counts;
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
  if (options.precision && !is_float(*options.precision)) {
    fail("bad-option", {}, "the precision is f16 or f32, not " + to_string(*options.precision));
  }
  std::vector<Condition> conditions = graph.conditions_for(options.outputs);
  if (!options.outputs.empty()) cut(graph, options.outputs);
  if (result_values(graph).empty()) fail("bad-model", {}, fmt::format("model '{}' has no outputs", name));
  require_supported(name, graph);
  const std::size_t own_outputs = graph.outputs.size();
  if (options.keep_tensors) keep_every_tensor(graph);
  fold_batch_norms(graph);

  const std::vector<Tensor> tensors = define_values(graph);
  std::vector<Tensor> inputs;
  for (ValueId id : graph.inputs) inputs.push_back(tensors[id]);
  // To the passes, a computed length is a param, and its count one more output.
  std::vector<Tensor> outputs = output_stages(graph, tensors);
  std::vector<Param> stand_ins;
  for (const ValueId id : live_counts(graph, conditions)) {
    stand_ins.emplace_back(ir::as_length(*graph[id].length));
    outputs.push_back(tensors[id]);
  }
  Pipeline pipeline(name, inputs, outputs, stand_ins, state_stages(graph, tensors), Location{});
  const PrecisionOptions precision = precision_options(graph, options, own_outputs);
  pipeline = merge_siblings(scale_after_products(pipeline, precision.keep_f32), precision.keep_f32);
  pipeline = merge_twins(pipeline, precision.keep_f32);
  pipeline = assign_precision(assign_layouts(expose_updates(pipeline)), precision);
  note_growing_state(pipeline, graph.notes);
  const std::vector<Tensor> counts = take_counts(pipeline);
  return {attach_lengths(with_checks(pipeline, own_outputs, conditions), counts),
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
