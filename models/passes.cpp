// Batch norm folding, and what the passes on stages share.

#include "models/passes.h"

#include <algorithm>

#include "dsl/ops/support.h"
#include "dsl/traverse.h"
#include "models/folding.h"
#include "models/nodes.h"

namespace weft::models {
namespace {

using ir::Op;

// Inputs: a filter, a bias or none, and the four statistics. Outputs: a filter as (size..., c, f), and a bias.
MultiDefinition scaled_weights(const Convolution& conv, const BatchNorm& norm) {
  return [conv, norm](const std::string& name, const std::vector<Tensor>& in) -> std::vector<Tensor> {
    const Line line = batch_norm_line(name, norm, in[2], in[3], in[4], in[5]);
    const Tensor filter =
        conv.filter_order.empty() ? in[0] : transpose(name + ".ordered", in[0], conv.filter_order, {});
    const Tensor scaled = ops::generate(name, filter.shape(), [&](const std::vector<Expr>& index) {
      const Expr group = conv.transposed ? index.end()[-2] / (filter.shape().end()[-2] / conv.groups) : 0;
      return cast(filter.type(),
                  cast(f32, filter.at(index)) * line.slope(group * filter.shape().back() + index.back()));
    });
    return {scaled, ops::generate(name + ".bias", line.slope.shape(), [&](const std::vector<Expr>& f) {
              const Expr offset = line.offset.at(f);
              return cast(filter.type(), in[1].defined() ? cast(f32, in[1].at(f)) * line.slope.at(f) + offset : offset);
            })};
  };
}

}  // namespace

void fold_batch_norms(Graph& graph) {
  std::vector<int> readers(graph.values.size());
  for (ValueId id : graph.outputs) ++readers[id];
  for (const Kept& kept : graph.state) ++readers[kept.next];
  for (const Node& node : graph.nodes) {
    for (ValueId id : node.inputs) {
      if (id != no_value) ++readers[id];
    }
  }
  for (std::size_t i = 0, count = graph.nodes.size(); i < count; ++i) {
    if (!std::holds_alternative<BatchNorm>(graph.nodes[i].operation)) continue;
    const Node node = graph.nodes[i];
    const auto& norm = std::get<BatchNorm>(node.operation);
    const Value data = graph[node.inputs[0]];
    if (!graph[node.outputs[0]].known || data.producer < 0 || readers[node.inputs[0]] != 1 || !is_float(data.type))
      continue;
    Node before = graph.nodes[data.producer];
    auto* conv = std::get_if<Convolution>(&before.operation);
    const int rank = static_cast<int>(data.shape.size());
    if (conv == nullptr || conv->epilogue || (norm.axis + rank) % rank != (conv->channels_first ? 1 : rank - 1))
      continue;

    std::vector<ValueId> operands{before.inputs[1], before.inputs.size() > 2 ? before.inputs[2] : no_value};
    operands.insert(operands.end(), node.inputs.begin() + 1, node.inputs.end());
    if (!std::ranges::all_of(operands, [&](ValueId id) { return id == no_value || graph[id].constant; })) continue;
    const std::vector<ValueId> folded =
        graph.add(node.op, node.op_index, scaled_weights(*conv, norm), operands,
                  {{data.name + ".folded", {}, true}, {data.name + ".folded.bias", {}, true}});
    conv->filter_order.clear();
    graph.nodes[i] = {node.op, node.op_index, *conv, {before.inputs[0], folded[0], folded[1]}, node.outputs};
  }
}

TensorSet fixed_tensors(const std::vector<Tensor>& stages) {
  TensorSet fixed;
  for (const Tensor& stage : stages) {
    bool is_fixed = !uses_lengths(stage);
    for (const Tensor& source : ir::tensors_read(stage->body)) {
      if (ir::is_constant(source)) fixed.insert(source.node());
      is_fixed &= fixed.contains(source.node());
    }
    if (is_fixed) fixed.insert(stage.node());
  }
  return fixed;
}

bool is_contraction(const Tensor& stage) {
  bool found = false;
  ir::visit(stage->body, [&](const Expr& reduction) {
    if (reduction->op != Op::reduce) return reduction->has_reduce;
    int operands = 0;
    ir::visit(reduction, [&](const Expr& e) {
      if (e->op != Op::load) return true;
      operands += std::ranges::any_of(reduction->reduction->axes, [&](const Axis& axis) { return ir::uses(e, axis); });
      return false;
    });
    found |= operands > 1;
    return true;
  });
  return found;
}

}  // namespace weft::models
