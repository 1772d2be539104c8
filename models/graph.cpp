#include "models/graph.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <stdexcept>

#include "dsl/evaluate.h"
#include "dsl/ops/support.h"
#include "dsl/traverse.h"
#include "models/folding.h"

namespace weft::models {
namespace {

// Unlike `constant`, this shares the buffer, and takes any shape that a file's checks let through.
Tensor hold(const std::string& name, std::shared_ptr<const Buffer> data) {
  ir::TensorNode node{ir::TensorNode::Kind::constant, name, data->type(), data->shape()};
  node.data = std::move(data);
  return Tensor(std::make_shared<const ir::TensorNode>(std::move(node)));
}

Tensor hold(const std::string& name, Buffer data) {
  return hold(name, std::make_shared<const Buffer>(std::move(data)));
}

bool depends_on_lengths(const Tensor& tensor) {
  return std::ranges::any_of(ir::stages_in_order({tensor}), uses_lengths);
}

}  // namespace

ValueId Graph::add_source(const Tensor& tensor, Quantization quantization) {
  values.push_back({.name = tensor.name(),
                    .type = tensor.type(),
                    .shape = tensor.extents(),
                    .quantization = std::move(quantization),
                    .constant = ir::is_constant(tensor),
                    .tensor = tensor});
  return static_cast<ValueId>(values.size() - 1);
}

ValueId Graph::add_input(const std::string& name, Type type, const Extents& shape, Quantization quantization) {
  return inputs.emplace_back(add_source(placeholder(name, type, shape, Location{}), std::move(quantization)));
}

ValueId Graph::add_state(const std::string& name, Type type, const Extents& shape, Quantization quantization) {
  const ValueId id = add_source(weft::state(name, type, shape, Location{}), std::move(quantization));
  state.push_back({id, id});
  return id;
}

ValueId Graph::add_constant(const std::string& name, Buffer data, Quantization quantization) {
  return add_source(hold(name, std::move(data)), std::move(quantization));
}

ValueId Graph::add_constant(const std::string& name, std::shared_ptr<const Buffer> data, Quantization quantization) {
  return add_source(hold(name, std::move(data)), std::move(quantization));
}

void Graph::settle(Value& value, const Tensor& tensor, bool reads_no_input, bool reads_lengths) {
  value.type = tensor.type();
  value.shape = tensor.extents();
  if (value.shape.is_static() && value.is_empty()) {
    value.constant = true;
    value.tensor = hold(value.name, Buffer(value.type, value.shape.max()));
    return;
  }
  value.tensor = reads_no_input ? tensor : placeholder(value.name, value.type, value.shape, Location{});
  value.symbolic =
      reads_no_input && !length_flags.empty() && ir::is_stage(tensor) && (reads_lengths || depends_on_lengths(tensor));
  // As in the extent of a static dimension, taken from a shape that has lengths too.
  if (const std::optional<Extents> formulas = value.symbolic ? formulas_of(tensor) : std::nullopt) {
    value.tensor = list_of(value.name, value.type, value.shape.max(), *formulas);
    value.symbolic = !formulas->is_static();
  }
  value.constant = reads_no_input && !value.symbolic;
}

std::vector<ValueId> Graph::add(const std::string& op, int op_index, Operation operation, std::vector<ValueId> operands,
                                const std::vector<Result>& results) {
  bool known = !std::holds_alternative<Unsupported>(operation);
  bool reads_no_input = true, reads_lengths = false;
  std::vector<Tensor> tensors;
  for (ValueId id : operands) {
    tensors.push_back(id == no_value ? Tensor() : values.at(id).tensor);
    if (id == no_value) continue;
    const Value& operand = values[id];
    known &= operand.known;
    reads_lengths |= operand.symbolic;
    if (operand.known && operand.shape.is_static() && operand.is_empty()) {
      tensors.back() = hold(operand.name, Buffer(operand.type, operand.shape.max()));
    } else {
      reads_no_input &= operand.reads_no_input();
    }
  }
  Node node{op, op_index, std::move(operation), std::move(operands)};
  const std::size_t first = values.size();
  for (const Result& result : results) {
    node.outputs.push_back(static_cast<ValueId>(values.size()));
    values.push_back({.name = result.name,
                      .quantization = result.quantization,
                      .known = known,
                      .internal = result.internal,
                      .producer = static_cast<int>(nodes.size())});
  }
  try {
    if (known && !results.empty()) tensors = define(node, tensors);
    for (std::size_t i = 0; known && i < results.size(); ++i)
      settle(values[first + i], tensors[i], reads_no_input, reads_lengths);
  } catch (...) {
    values.resize(first);
    throw;
  }
  return nodes.emplace_back(std::move(node)).outputs;
}

const Buffer& Graph::data(ValueId id) {
  Value& value = values.at(id);
  if (!value.constant) {
    fail("bad-operand", {},
         fmt::format("'{}' must be known when compiling, but it depends on {}", value.name,
                     value.symbolic ? "run-time extents" : "an input"));
  }
  if (!ir::is_constant(value.tensor)) value.tensor = hold(value.name, ir::evaluate_constant(value.tensor));
  return *value.tensor->data;
}

std::vector<std::int64_t> Graph::integers(ValueId id) {
  const Buffer& buffer = data(id);
  if (is_float(buffer.type())) {
    fail("bad-operand", {}, fmt::format("'{}' must hold integers, not {}", values[id].name, to_string(buffer.type())));
  }
  std::vector<std::int64_t> numbers(buffer.size());
  if (size_of(buffer.type()) == sizeof(std::int64_t) && !numbers.empty()) {
    std::memcpy(numbers.data(), buffer.bytes().data(), buffer.bytes().size());
  } else {
    for (std::int64_t i = 0; i < buffer.size(); ++i) numbers[i] = static_cast<std::int64_t>(buffer.get(i));
  }
  return numbers;
}

Extents Graph::extents(ValueId id) {
  if (!values.at(id).symbolic) return integers(id);
  const std::optional<Extents> formulas = formulas_of(values[id].tensor);
  if (!formulas) {
    fail("bad-operand", {},
         fmt::format("'{}' sets a shape, but is not a list of sums, products, quotients by numbers, "
                     "minima and maxima of lengths",
                     values[id].name));
  }
  return *formulas;
}

void Graph::require(Condition condition) {
  const auto is_same = [&](const Condition& other) {
    return other.is_equation == condition.is_equation &&
           (other.slack.is(condition.slack) || (other.is_equation && other.slack.is(-condition.slack)));
  };
  condition.nodes_before = nodes.size();
  if (std::ranges::none_of(conditions, is_same)) conditions.push_back(std::move(condition));
}

std::vector<Condition> Graph::conditions_for(const std::vector<std::string>& cuts) const {
  std::size_t end = cuts.empty() ? nodes.size() + 1 : 1;
  for (const Value& value : values) {
    if (!value.internal && std::ranges::count(cuts, value.name) > 0)
      end = std::max<std::size_t>(end, value.producer + 1);
  }
  for (const Kept& kept : state) end = std::max<std::size_t>(end, values[kept.next].producer + 1);
  std::vector<Condition> needed = conditions;
  std::erase_if(needed, [&](const Condition& condition) { return condition.nodes_before >= end; });
  return needed;
}

std::string Graph::flags_to_fix(const std::vector<ValueId>& ids) const {
  std::set<std::string> flags;
  const auto note = [&](const std::vector<ir::Var>& vars) {
    for (const ir::Var& var : vars) {
      const auto flag = length_flags.find(var->name);
      if (var->kind == ir::VarNode::Kind::param && flag != length_flags.end()) flags.insert(flag->second);
    }
  };
  for (const ValueId id : ids) {
    if (id == no_value || !values[id].known || values[id].constant) continue;
    note(ir::lengths_used(values[id].tensor));
    if (!values[id].symbolic) continue;
    for (const Tensor& stage : ir::stages_in_order({values[id].tensor})) {
      note(ir::lengths_used(stage));
      note(ir::free_vars(stage->body));
    }
  }
  return join({flags.begin(), flags.end()}, " ");
}

MultiDefinition define_custom(CustomOperator custom, CustomCall call) {
  return
      [custom = std::move(custom), call = std::move(call)](const std::string& name, const std::vector<Tensor>& inputs) {
        CustomCall use = call;
        use.name = name;
        use.inputs = inputs;
        try {
          return custom(use);
        } catch (const std::out_of_range& error) {
          ops::refuse(name, fmt::format("lacks an input or an attribute that its definition reads ({})", error.what()));
        } catch (const std::bad_variant_access&) {
          ops::refuse(name, "has an attribute of another type than its definition reads");
        }
      };
}

}  // namespace weft::models
