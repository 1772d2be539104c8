#include "models/graph.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "dsl/evaluate.h"
#include "dsl/ops/support.h"

namespace weft::models {
namespace {

// Unlike `constant`, this takes an empty buffer: files use them for empty lists.
Tensor hold(const std::string& name, Buffer data) {
  ir::TensorNode node{ir::TensorNode::Kind::constant, name, data.type(), data.shape()};
  node.data = std::make_shared<const Buffer>(std::move(data));
  return Tensor(std::make_shared<const ir::TensorNode>(std::move(node)));
}

std::string declared_text(const Shape& shape) {
  std::vector<std::string> extents;
  for (std::int64_t extent : shape) extents.push_back(extent < 0 ? "?" : std::to_string(extent));
  return shape.empty() ? "scalar" : join(extents, "x");
}

bool fits(const Shape& shape, const Shape& declared) {
  return std::ranges::equal(shape, declared,
                            [](std::int64_t extent, std::int64_t wanted) { return wanted < 0 || extent == wanted; });
}

[[noreturn]] void reject_input(const std::string& name, const Shape& declared, const std::string& why,
                               std::vector<std::string> notes = {}) {
  fail("bad-shape", {}, fmt::format("input '{}' has the shape {}, {}", name, declared_text(declared), why),
       std::move(notes));
}

}  // namespace

ValueId Graph::add_input(const std::string& name, Type type, Shape shape, const ModelOptions& options,
                         Quantization quantization, bool resizable) {
  if (const auto bound = options.constants.find(name); bound != options.constants.end()) {
    const Buffer& data = bound->second;
    if (data.type() != type || !fits(data.shape(), shape)) {
      reject_input(name, shape,
                   fmt::format("of {}, but its constant is {} of {}", to_string(type), shape_text(data.shape()),
                               to_string(data.type())));
    }
    return add_constant(name, data, std::move(quantization));
  }
  const Shape declared = shape;
  if (const auto given = options.shapes.find(name); given != options.shapes.end()) {
    shape = given->second;
    if (resizable ? shape.size() != declared.size() : !fits(shape, declared)) {
      reject_input(name, declared, "which does not allow " + shape_text(shape));
    }
    if (options.batch && !shape.empty() && shape[0] != *options.batch) {
      reject_input(name, shape, fmt::format("by --shape, but --batch is {}", *options.batch));
    }
  } else if (options.batch && !shape.empty()) {
    if (shape[0] >= 0 && shape[0] != *options.batch && !resizable) {
      reject_input(name, declared, fmt::format("whose batch is fixed and cannot be {}", *options.batch));
    }
    shape[0] = *options.batch;
  } else if (!shape.empty() && shape[0] < 0) {
    shape[0] = 1;
    notes.push_back(fmt::format("input '{}' has a free batch dimension, which is taken as 1; --batch sets it", name));
  }
  if (std::ranges::any_of(shape, [](std::int64_t extent) { return extent < 0; })) {
    reject_input(name, declared, "with a free dimension that is not the batch",
                 {fmt::format("give every extent, as in --shape {}={}", name, declared_text(shape))});
  }
  values.push_back({.name = name,
                    .type = type,
                    .shape = shape,
                    .quantization = std::move(quantization),
                    .tensor = placeholder(name, type, shape, Location{})});
  return inputs.emplace_back(static_cast<ValueId>(values.size() - 1));
}

ValueId Graph::add_constant(const std::string& name, Buffer data, Quantization quantization) {
  const Tensor tensor = hold(name, std::move(data));
  values.push_back({.name = name,
                    .type = tensor.type(),
                    .shape = tensor.shape(),
                    .quantization = std::move(quantization),
                    .constant = true,
                    .tensor = tensor});
  return static_cast<ValueId>(values.size() - 1);
}

std::vector<ValueId> Graph::add(const std::string& op, int op_index, Operation operation, std::vector<ValueId> operands,
                                const std::vector<Result>& results) {
  bool known = !std::holds_alternative<Unsupported>(operation);
  bool constant = true;
  std::vector<Tensor> tensors;
  for (ValueId id : operands) {
    tensors.push_back(id == no_value ? Tensor() : values.at(id).tensor);
    if (id == no_value) continue;
    known &= values[id].known;
    constant &= values[id].constant;
  }
  Node node{op, op_index, std::move(operation), std::move(operands)};
  const std::size_t first = values.size();
  for (const Result& result : results) {
    node.outputs.push_back(static_cast<ValueId>(values.size()));
    values.push_back({.name = result.name,
                      .quantization = result.quantization,
                      .known = known,
                      .constant = known && constant,
                      .internal = result.internal,
                      .producer = static_cast<int>(nodes.size())});
  }
  try {
    if (known && !results.empty()) tensors = define(node, tensors);
    for (std::size_t i = 0; known && i < results.size(); ++i) {
      Value& value = values[first + i];
      value.type = tensors[i].type();
      value.shape = tensors[i].shape();
      value.tensor = constant ? tensors[i] : placeholder(value.name, value.type, value.shape, Location{});
    }
  } catch (...) {
    values.resize(first);
    throw;
  }
  return nodes.emplace_back(std::move(node)).outputs;
}

const Buffer& Graph::data(ValueId id) {
  Value& value = values.at(id);
  if (!value.constant) {
    fail("bad-operand", {}, fmt::format("'{}' must be known when compiling, but it depends on an input", value.name));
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
