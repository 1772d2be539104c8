#include "weft/pipeline.h"

#include <algorithm>
#include <set>

#include "dsl/error.h"
#include "dsl/traverse.h"

namespace weft {
namespace {

using Kind = ir::TensorNode::Kind;

Tensor make_tensor(ir::TensorNode node) {
  const auto out_of_range = [](int64_t extent) { return extent < 1 || extent > INT32_MAX; };
  if (node.shape.size() > max_rank || std::any_of(node.shape.begin(), node.shape.end(), out_of_range)) {
    fail("bad-shape", node.where, fmt::format("'{}' has shape {}", node.name, shape_text(node.shape)),
         {fmt::format("a tensor has at most {} dimensions, each of 1 to {} elements", max_rank, INT32_MAX)});
  }
  element_count(node.shape);
  // A stage owns its producers, so a long chain would be destroyed by as deep a recursion. This flattens it.
  const auto destroy = [](const ir::TensorNode* dying) {
    thread_local std::vector<const ir::TensorNode*>* waiting = nullptr;
    if (waiting != nullptr) return waiting->push_back(dying);
    std::vector<const ir::TensorNode*> queue{dying};
    waiting = &queue;
    while (!queue.empty()) {
      dying = queue.back();
      queue.pop_back();
      delete dying;
    }
    waiting = nullptr;
  };
  return Tensor(std::shared_ptr<const ir::TensorNode>(new ir::TensorNode(std::move(node)), destroy));
}

const ir::TensorNode& checked(const Tensor& tensor, const Location& where = {}) {
  if (!tensor.defined()) fail("undefined-value", where, "this tensor was never given a value");
  return *tensor.node();
}

}  // namespace

const std::string& Tensor::name() const { return checked(*this).name; }
Type Tensor::type() const { return checked(*this).type; }
const Shape& Tensor::shape() const { return checked(*this).shape; }
int Tensor::rank() const { return static_cast<int>(shape().size()); }
const std::vector<Axis>& Tensor::axes() const { return checked(*this).axes; }

Expr Tensor::operator()(const Operand& i0, const Operand& i1, const Operand& i2, const Operand& i3, const Operand& i4,
                        const Operand& i5, const Operand& i6, const Operand& i7) const {
  std::vector<Expr> indices{i0.value, i1.value, i2.value, i3.value, i4.value, i5.value, i6.value, i7.value};
  while (!indices.empty() && !indices.back().defined()) indices.pop_back();
  return at(indices, i0.where);
}

Expr Tensor::at(const std::vector<Expr>& indices, Location where) const {
  if (indices.size() != checked(*this, where).shape.size()) {
    fail("rank-mismatch", where,
         fmt::format("'{}' has {} dimensions ({}), but is read with {} indices", name(), rank(), shape_text(shape()),
                     indices.size()));
  }
  for (size_t d = 0; d < indices.size(); ++d) {
    if (!indices[d].defined())
      fail("undefined-value", where, fmt::format("index {} of '{}' was never given a value", d, name()));
    if (!is_integer(indices[d].type())) {
      fail(
          "type-mismatch", where,
          fmt::format("index {} of '{}' has type {}, and must be an integer", d, name(), to_string(indices[d].type())));
    }
  }
  return ir::make_load(*this, indices, where);
}

Tensor placeholder(std::string name, Type type, Shape shape, Location where) {
  return make_tensor({Kind::placeholder, std::move(name), type, std::move(shape), where});
}

Tensor placeholder(std::string name, Type type, Shape shape, RowPitch pitch, Location where) {
  if (pitch.axis < 0 || pitch.axis + 1 >= std::ssize(shape)) {
    fail("bad-shape", where,
         fmt::format("the pitch of '{}' ({}) is on dimension {}, and must be on one before the last", name,
                     shape_text(shape), pitch.axis));
  }
  const int64_t row = element_count({shape.begin() + pitch.axis + 1, shape.end()});
  if (pitch.max < row || pitch.max > INT32_MAX) {
    fail("bad-shape", where,
         fmt::format("the largest pitch of '{}' is {}, outside {} (one row) to {}", name, pitch.max, row, INT32_MAX));
  }
  return make_tensor({Kind::placeholder, std::move(name), type, std::move(shape), where, pitch});
}

Tensor constant(std::string name, Buffer values, Location where) {
  auto data = std::make_shared<const Buffer>(std::move(values));
  return make_tensor({Kind::constant, std::move(name), data->type(), data->shape(), where, std::nullopt, data});
}

Tensor compute(std::string name, std::vector<Axis> axes, const Expr& value, Location where) {
  if (!value.defined())
    fail("undefined-value", where, fmt::format("the value of stage '{}' is an empty expression", name));
  for (size_t i = 0; i < axes.size(); ++i) {
    if (ir::index_of(axes, axes[i]) != static_cast<int>(i)) {
      fail("repeated-axis", where, fmt::format("stage '{}' lists axis '{}' twice", name, axes[i].name()));
    }
    if (ir::reduces_over(value, axes[i])) {
      fail("repeated-axis", where,
           fmt::format("'{}' is an axis of stage '{}', which also reduces over it", axes[i].name(), name));
    }
  }
  for (const ir::Var& var : ir::free_vars(value)) {
    if (var->kind == ir::VarNode::Kind::param || ir::contains(axes, Axis(var))) continue;
    fail("free-axis", where,
         fmt::format("stage '{}' uses axis '{}', which is neither one of its own nor reduced over", name, var->name),
         {fmt::format("its axes are ({}); two axes with one name are still different axes", ir::names_of(axes))});
  }
  return make_tensor({.kind = Kind::stage,
                      .name = std::move(name),
                      .type = value.type(),
                      .shape = ir::extents_of(axes),
                      .where = where,
                      .axes = axes,
                      .body = value});
}

Pipeline::Pipeline(std::string name, std::vector<Tensor> inputs, std::vector<Tensor> outputs, std::vector<Param> params,
                   Location where)
    : name_(std::move(name)), inputs_(std::move(inputs)), outputs_(std::move(outputs)), params_(std::move(params)) {
  const auto refuse = [&](const std::string& why) {
    fail("bad-pipeline", where, fmt::format("pipeline '{}' {}", name_, why));
  };
  std::set<const void*> declared;
  std::set<std::string> names;
  const auto declare = [&](const void* node, const std::string& argument) {
    if (!names.insert(argument).second) refuse(fmt::format("has two arguments called '{}'", argument));
    declared.insert(node);
  };
  if (outputs_.empty()) refuse("has no output");
  for (const Tensor& input : inputs_) {
    if (checked(input, where).kind != Kind::placeholder)
      refuse(fmt::format("lists '{}' as an input, but it is not a placeholder", input.name()));
    declare(input.node(), input.name());
  }
  for (const Param& param : params_) declare(param.node().get(), param.name());
  for (const Tensor& output : outputs_) {
    if (checked(output, where).kind != Kind::stage)
      refuse(fmt::format("lists '{}' as an output, but it is not a stage; copy it with compute()", output.name()));
    declare(output.node(), output.name());
  }
  stages_ = ir::stages_in_order(outputs_);
  for (const Tensor& stage : stages_) {
    ir::visit(stage->body, [&](const Expr& e) {
      if (e->op == ir::Op::load && ir::is_placeholder(e->tensor) && !declared.contains(e->tensor.node())) {
        refuse(fmt::format("does not list the input '{}', which stage '{}' reads", e->tensor.name(), stage.name()));
      }
      if (e->op == ir::Op::var && e->var->kind == ir::VarNode::Kind::param && !declared.contains(e->var.get())) {
        refuse(fmt::format("does not list the parameter '{}', which stage '{}' uses", e->var->name, stage.name()));
      }
      return true;
    });
  }
}

Tensor Pipeline::stage(std::string_view name, Location where) const {
  std::vector<std::string> names;
  for (const Tensor& stage : stages_) {
    if (stage.name() == name) return stage;
    if (names.size() < 20) names.push_back(stage.name());
  }
  for (const Tensor& stage : stages_) {
    for (const Tensor& read : ir::tensors_read(stage->body)) {
      if (read.name() == name) return read;
    }
  }
  fail("unknown-stage", where, fmt::format("pipeline '{}' has no stage '{}'", name_, name),
       {fmt::format("its stages are {}{}", join(names), names.size() < stages_.size() ? ", ..." : "")});
}

std::vector<Buffer> random_inputs(const Pipeline& pipeline, uint64_t seed) {
  std::vector<Buffer> inputs;
  for (const Tensor& input : pipeline.inputs())
    inputs.push_back(Buffer::random(input.type(), input.shape(), seed * 1000003 + inputs.size()));
  return inputs;
}

}  // namespace weft
