#include "models/onnx/node_order.h"

#include <algorithm>
#include <set>

#include "dsl/error.h"

namespace weft::onnx {
namespace {

/// Adds the names that `node` reads, with those that its subgraphs take from outside.
void collect_reads(const NodeDef& node, std::set<std::string>& names) {
  names.insert(node.inputs.begin(), node.inputs.end());
  for (const auto& [key, attribute] : node.attributes) {
    const auto* subgraph = std::get_if<std::shared_ptr<const GraphDef>>(&attribute);
    if (!subgraph) continue;
    const GraphDef& graph = **subgraph;
    std::set<std::string> inner;
    for (const NodeDef& each : graph.nodes) collect_reads(each, inner);
    for (const PortDef& output : graph.outputs) inner.insert(output.name);
    for (const PortDef& input : graph.inputs) inner.erase(input.name);
    for (const TensorDef& tensor : graph.initializers) inner.erase(tensor.name);
    for (const NodeDef& each : graph.nodes) {
      for (const std::string& output : each.outputs) inner.erase(output);
    }
    names.merge(inner);
  }
}

}  // namespace

std::vector<int> dependency_order(const std::vector<NodeDef>& nodes) {
  const int count = static_cast<int>(nodes.size());
  std::map<std::string, int> producers;
  for (int i = 0; i < count; ++i) {
    for (const std::string& output : nodes[i].outputs) {
      if (!output.empty() && !producers.emplace(output, i).second) {
        fail("bad-model", {}, fmt::format("the tensor '{}' is computed twice", output));
      }
    }
  }

  std::vector<std::vector<int>> readers(count);
  std::vector<int> waiting(count);
  std::set<int> ready;
  for (int i = 0; i < count; ++i) {
    std::set<std::string> names;
    collect_reads(nodes[i], names);
    for (const std::string& name : names) {
      if (const auto producer = producers.find(name); producer != producers.end()) {
        readers[producer->second].push_back(i);
        ++waiting[i];
      }
    }
    if (waiting[i] == 0) ready.insert(i);
  }

  std::vector<int> order;
  while (!ready.empty()) {
    order.push_back(ready.extract(ready.begin()).value());
    for (const int reader : readers[order.back()]) {
      if (--waiting[reader] == 0) ready.insert(reader);
    }
  }
  if (order.size() < nodes.size()) {
    const auto stuck = std::ranges::find_if(waiting, [](int inputs) { return inputs > 0; }) - waiting.begin();
    fail("bad-model", {}, fmt::format("operator {} ({}) depends on a cycle in the graph", stuck, nodes[stuck].op));
  }
  return order;
}

}  // namespace weft::onnx
