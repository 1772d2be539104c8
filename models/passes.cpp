// Batch norm folding, and the changes of precision.

#include "models/passes.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "dsl/evaluate.h"
#include "dsl/ops/support.h"
#include "dsl/traverse.h"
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

// Whether `body` only chooses among loads and numbers, as padding, concatenation and reshaping do.
bool only_moves(const Expr& body) {
  if (body->op == Op::select) return only_moves(body->args[1]) && only_moves(body->args[2]);
  return body->op == Op::load || body->op == Op::constant;
}

// The cast to f16 of a body that only moves, taken down to its leaves so that it still only moves.
Expr move_halves(const Expr& body) {
  if (body->op == Op::select) return select(body->args[0], move_halves(body->args[1]), move_halves(body->args[2]));
  return body->op == Op::cast && body->args[0].type() == f16 ? body->args[0] : cast(f16, body);
}

// Weights as f16, unless one is too large for that.
Tensor half_weights(const Tensor& weights) {
  const Buffer wide = ir::evaluate_constant(weights);
  Buffer half(f16, wide.shape());
  for (std::int64_t i = 0; i < wide.size(); ++i) {
    half.set(i, wide.get(i));
    if (std::isinf(half.get(i))) return weights;
  }
  return constant(weights.name(), std::move(half), {});
}

// Stages by the stages that they replace.
class Replacements {
 public:
  const Tensor& operator()(const Tensor& old) const {
    const auto found = tensors_.find(old.node());
    return found == tensors_.end() ? old : found->second;
  }
  bool has(const Tensor& old) const { return tensors_.contains(old.node()); }
  void set(const Tensor& old, Tensor replacement) { tensors_[old.node()] = std::move(replacement); }

  // Each replaced output, cast back to its type.
  std::vector<Tensor> restore(std::vector<Tensor> outputs) const {
    for (Tensor& output : outputs) output = ops::convert(output.name(), (*this)(output), output.type());
    return outputs;
  }

 private:
  std::unordered_map<const ir::TensorNode*, Tensor> tensors_;
};

// Adds to `set` whatever its members move, directly or not.
void add_moved_sources(const std::vector<Tensor>& stages, TensorSet& set) {
  for (auto stage = stages.rbegin(); stage != stages.rend(); ++stage) {
    if (!set.contains(stage->node()) || !only_moves((*stage)->body)) continue;
    for (const Tensor& source : ir::tensors_read((*stage)->body)) set.insert(source.node());
  }
}

}  // namespace

void fold_batch_norms(Graph& graph) {
  std::vector<int> readers(graph.values.size());
  for (ValueId id : graph.outputs) ++readers[id];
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
    bool is_fixed = true;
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

std::vector<Tensor> store_as_f16(const std::vector<Tensor>& outputs, std::size_t exact, const TensorSet& values) {
  const std::vector<Tensor> stages = ir::stages_in_order(outputs);
  const TensorSet fixed = fixed_tensors(stages);
  // A cast between a stage and the reshape or concatenation of it would cost a kernel.
  TensorSet wide, narrow = values;
  for (std::size_t i = 0; i < exact; ++i) wide.insert(outputs[i].node());
  add_moved_sources(stages, wide);
  add_moved_sources(stages, narrow);

  Replacements replaced, weights;
  for (const Tensor& stage : stages) {
    if (fixed.contains(stage.node())) continue;
    const bool contracts = is_contraction(stage);
    bool reads_only_halves = true;
    Expr body = ir::rewrite(stage->body, [&](const Expr& e) {
      if (e->op != Op::load) return e;
      const bool is_weight = contracts && e.type() == f32 && fixed.contains(e->tensor.node());
      if (is_weight && !weights.has(e->tensor)) weights.set(e->tensor, half_weights(e->tensor));
      const Tensor& source = is_weight ? weights(e->tensor) : replaced(e->tensor);
      reads_only_halves &= source.type() != f32;
      return ir::make_cast(e.type(), ir::make_load(source, e->args, e->where));
    });
    const bool moves = only_moves(stage->body);
    if (stage.type() == f32 && !wide.contains(stage.node()) &&
        (narrow.contains(stage.node()) || (moves && reads_only_halves))) {
      body = moves ? move_halves(body) : cast(f16, body);
    }
    replaced.set(stage, compute(stage.name(), stage.axes(), body, stage->where));
  }
  return replaced.restore(outputs);
}

std::vector<Tensor> store_as_f32(const std::vector<Tensor>& outputs) {
  Replacements replaced;
  for (const Tensor& stage : ir::stages_in_order(outputs)) {
    const Expr body = ir::rewrite(ir::widen_half(stage->body), [&](const Expr& e) {
      const Type type = e.type() == f16 ? f32 : e.type();
      if (e->op == Op::load) return ir::make_cast(type, ir::make_load(replaced(e->tensor), e->args, e->where));
      return e->op == Op::cast ? ir::make_cast(type, e->args[0]) : e;
    });
    replaced.set(stage, compute(stage.name(), stage.axes(), body, stage->where));
  }
  return replaced.restore(outputs);
}

}  // namespace weft::models
