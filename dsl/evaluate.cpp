// The evaluator turns an expression into a list of steps, and runs each step on many points at once.

#include "dsl/evaluate.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <deque>

#include "dsl/error.h"
#include "dsl/lengths.h"
#include "dsl/scalar.h"
#include "dsl/traverse.h"

namespace weft::ir {
namespace {

constexpr size_t batch = 64;
// Of one stage that is computed while compiling. A few bytes of a file can ask for any number.
constexpr double max_folded_points = 0x1p32;

// Both sides of a select are computed, so a read out of bounds or a failed check only marks its lane. It is an error if
// the mark reaches the result.
struct Register {
  std::array<Scalar, batch> lanes{};
  uint64_t poisoned = 0;
  std::array<const ExprNode*, batch> culprits{};
  uint64_t levels = 1;  // a bit for each enclosing reduction loop that the value depends on; bit 0 is the point itself

  void inherit(const Register& other, uint64_t mask = ~uint64_t{0}) {
    for (uint64_t rest = other.poisoned & mask; rest != 0; rest &= rest - 1)
      poison(std::countr_zero(rest), other.culprits[std::countr_zero(rest)]);
  }
  // The first fault is the cause of any later one.
  void poison(size_t lane, const ExprNode* culprit) {
    if ((poisoned >> lane & 1) == 0) culprits[lane] = culprit;
    poisoned |= uint64_t{1} << lane;
  }
};

struct Step {
  const ExprNode* node;
  Register* out;
  std::vector<Register*> args;
  const std::byte* data = nullptr;  // load
  Shape shape;                      // in this run, of the tensor that is loaded, or of a reduction's axes
  bool narrows = true;

  // A reduction: a counter and a body for each axis. The last body ends by computing `combined`.
  std::vector<Register*> counters;
  std::vector<std::vector<Step>> bodies;
  std::vector<Register*> totals;
  std::vector<Register*> combined;
};

struct Params {
  std::unordered_map<const VarNode*, double> scalars;
  LengthValues lengths;
};

class Evaluator {
 public:
  Evaluator(const Tensor& stage, const std::vector<Axis>& axes, const Expr& body, const BufferOf& buffer_of,
            const Params& params)
      : stage_(stage),
        axes_(axes),
        body_(widen_half(body)),
        buffer_of_(buffer_of),
        lengths_(params.lengths),
        levels_(1) {
    for (const Axis& axis : axes) point_.push_back(vars_[axis.node().get()] = &registers_.emplace_back());
    for (const auto& [var, value] : lengths_) (vars_[var] = &registers_.emplace_back())->lanes.fill({.integer = value});
    for (const auto& [var, value] : params.scalars) {
      (vars_[var] = &registers_.emplace_back())->lanes.fill(convert(f32, var->type, {.real = value}));
    }
    result_ = compile(body_);
  }

  /// Fills `out`, whose element i is the stage's at row-major `position(i)`.
  void run(Buffer& out, const auto& position) {
    const Shape shape = shape_at(lengths_of(axes_), lengths_);
    Shape index(shape.size());
    int64_t previous = -2;
    for (int64_t first = 0, size = out.size(); first < size; first += batch) {
      count_ = std::min<int64_t>(batch, size - first);
      for (size_t lane = 0; lane < count_; ++lane) {
        const int64_t next = position(first + static_cast<int64_t>(lane));
        seek(index, shape, next, next == previous + 1);
        previous = next;
        for (size_t d = 0; d < shape.size(); ++d) point_[d]->lanes[lane].integer = index[d];
      }
      execute(levels_[0].steps);
      if (result_->poisoned != 0) report(std::countr_zero(result_->poisoned));
      for (size_t lane = 0; lane < count_; ++lane) {
        write_element(out.type(), out.bytes().data(), first + static_cast<int64_t>(lane), result_->lanes[lane]);
      }
    }
  }

 private:
  struct Level {
    std::vector<Step> steps;
    std::vector<const ExprNode*> known;  // the entries of `compiled_` that end with this level
  };

  static void seek(Shape& index, const Shape& shape, int64_t position, bool is_next) {
    for (size_t d = shape.size(); d-- > 0;) {
      if (is_next) {
        if (++index[d] < shape[d]) return;
        index[d] = 0;
      } else {
        index[d] = position % shape[d];
        position /= shape[d];
      }
    }
  }

  // A step goes in the outermost loop that it can.
  Register* compile(const Expr& e, bool narrows = true) {
    if (e->op == Op::var) return vars_.at(e->var.get());
    if (const auto known = compiled_.find(e.node()); known != compiled_.end()) return known->second;
    Step step{.node = e.node(), .out = &registers_.emplace_back()};
    step.narrows = is_float(e.type()) ? narrows : e->wraps;
    if (e->op == Op::reduce) {
      compile_reduction(step);
    } else {
      for (const Expr& arg : e->args) step.out->levels |= step.args.emplace_back(compile(arg, narrows))->levels;
    }
    if (e->op == Op::load) {
      step.data = (is_constant(e->tensor) ? *e->tensor->data : buffer_of_(e->tensor)).bytes().data();
      step.shape = shape_at(e->tensor.extents(), lengths_);
    }
    Register* out = compiled_[e.node()] = step.out;
    Level& level = levels_[std::bit_width(out->levels) - 1];
    level.known.push_back(e.node());
    if (e->op == Op::constant) {
      out->lanes.fill(e->value);
    } else {
      level.steps.push_back(std::move(step));
    }
    return out;
  }

  void compile_reduction(Step& step) {
    const Reduction& reduction = *step.node->reduction;
    step.shape = shape_at(lengths_of(reduction.axes), lengths_);
    const size_t base = levels_.size();
    if (base + reduction.axes.size() > 63)
      fail("too-deep", stage_->where, fmt::format("stage '{}' nests too many reductions", stage_.name()));
    for (const Axis& axis : reduction.axes) {
      vars_[axis.node().get()] = step.counters.emplace_back(&registers_.emplace_back());
      step.counters.back()->levels = uint64_t{1} << levels_.size();
      levels_.emplace_back();
    }
    for (const Expr& value : step.node->args) step.out->levels |= step.args.emplace_back(compile(value))->levels;
    step.out->levels &= (uint64_t{1} << base) - 1;
    for (size_t i = 0; i < step.args.size(); ++i) {
      vars_[reduction.lhs[i].get()] = step.totals.emplace_back(&registers_.emplace_back());
      step.totals.back()->levels = step.counters.back()->levels;
      vars_[reduction.rhs[i].get()] = step.args[i];
    }
    // Totals stay doubles until the end: the order is free, so the reference should be the most exact one.
    for (const Expr& combined : reduction.combined) step.combined.push_back(compile(combined, false));
    for (const Expr& combined : reduction.combined)
      visit(combined, [&](const Expr& e) { return compiled_.erase(e.node()), true; });
    for (size_t level = base; level < levels_.size(); ++level) {
      for (const ExprNode* node : levels_[level].known) compiled_.erase(node);
      step.bodies.push_back(std::move(levels_[level].steps));
    }
    levels_.resize(base);
  }

  void execute(const std::vector<Step>& steps) {
    for (const Step& step : steps) {
      const ExprNode& node = *step.node;
      Register& out = *step.out;
      const std::span<Scalar> lanes(out.lanes.data(), count_);
      out.poisoned = 0;
      if (node.op == Op::reduce) {
        reduce(step);
        narrow(node.type, lanes);
        continue;
      }
      if (node.op == Op::select) {
        select(step);
        continue;
      }
      for (const Register* arg : step.args) out.inherit(*arg);
      if (node.check) check(step);
      if (node.op == Op::load) {
        load(step);
      } else if (node.op == Op::require) {
        out.lanes = step.args[1]->lanes;
      } else if (node.op != Op::cast) {
        apply(node.op, node.args[0]->type, step.args[0]->lanes.data(), step.args.back()->lanes.data(), lanes);
        if (step.narrows) narrow(node.type, lanes);
      } else if (is_integer(node.type) && !is_float(node.args[0]->type) && !node.wraps) {
        out.lanes = step.args[0]->lanes;
      } else {
        for (size_t i = 0; i < count_; ++i) lanes[i] = convert(node.args[0]->type, node.type, step.args[0]->lanes[i]);
      }
    }
  }

  void select(const Step& step) const {
    uint64_t taken = 0;
    for (size_t i = 0; i < count_; ++i) {
      const bool holds = step.args[0]->lanes[i].integer != 0;
      taken |= static_cast<uint64_t>(holds) << i;
      step.out->lanes[i] = step.args[holds ? 1 : 2]->lanes[i];
    }
    step.out->inherit(*step.args[0]);
    step.out->inherit(*step.args[1], taken);
    step.out->inherit(*step.args[2], ~taken);
  }

  void check(const Step& step) const {
    for (size_t i = 0; i < count_; ++i) {
      const Scalar tested = step.args[0]->lanes[i];
      if (step.node->op == Op::require ? tested.integer == 0 : overflows_half(tested.real))
        step.out->poison(i, step.node);
    }
  }

  void load(const Step& step) const {
    const TensorNode& tensor = *step.node->tensor.node();
    std::array<uint64_t, batch> positions{};
    uint64_t outside = 0;
    for (size_t d = 0; d < step.args.size(); ++d) {
      const uint64_t extent = step.shape[d];
      const Scalar* indices = step.args[d]->lanes.data();
      for (size_t i = 0; i < count_; ++i) {
        const auto index = static_cast<uint64_t>(indices[i].integer);
        if (index >= extent) outside |= uint64_t{1} << i;
        positions[i] = positions[i] * extent + index;
      }
    }
    for (size_t i = 0; i < count_; ++i) {
      step.out->lanes[i] =
          (outside >> i & 1) != 0 ? Scalar{} : read_element(tensor.type, step.data, static_cast<int64_t>(positions[i]));
    }
    for (; outside != 0; outside &= outside - 1) step.out->poison(std::countr_zero(outside), step.node);
  }

  void reduce(const Step& step) {
    for (size_t i = 0; i < step.totals.size(); ++i)
      step.totals[i]->lanes.fill(step.node->reduction->identities[i]->value);
    std::vector<std::array<Scalar, batch>> next(step.totals.size());
    iterate(step, 0, next);
    step.out->lanes = step.totals[step.node->value.integer]->lanes;
  }

  void iterate(const Step& step, size_t depth, std::vector<std::array<Scalar, batch>>& next) {
    if (depth == step.counters.size()) {
      for (const Register* value : step.args) step.out->inherit(*value);
      for (size_t i = 0; i < next.size(); ++i) std::copy_n(step.combined[i]->lanes.begin(), count_, next[i].begin());
      for (size_t i = 0; i < next.size(); ++i) std::copy_n(next[i].begin(), count_, step.totals[i]->lanes.begin());
      return;
    }
    for (int64_t k = 0, extent = step.shape[depth]; k < extent; ++k) {
      std::fill_n(step.counters[depth]->lanes.begin(), count_, Scalar{.integer = k});
      execute(step.bodies[depth]);
      iterate(step, depth + 1, next);
    }
  }

  [[noreturn]] void report(int lane) const {
    std::vector<std::string> point;
    for (size_t d = 0; d < axes_.size(); ++d)
      point.push_back(fmt::format("{} = {}", axes_[d].name(), point_[d]->lanes[lane].integer));
    const ExprNode& culprit = *result_->culprits[lane];
    if (culprit.check) {
      fail("failed-check", {}, *culprit.check,
           {fmt::format("for example in stage '{}' at ({})", stage_.name(), join(point))});
    }
    const Tensor& read = culprit.tensor;
    fail("out-of-bounds", culprit.where,
         fmt::format("stage '{}' reads outside '{}' ({})", stage_.name(), read.name(),
                     shape_text(shape_at(read.extents(), lengths_))),
         {fmt::format("for example at ({})", join(point)), "guard the read with select(), or clamp() its index"});
  }

  const Tensor& stage_;
  const std::vector<Axis>& axes_;
  Expr body_;
  const BufferOf& buffer_of_;
  LengthValues lengths_;
  std::deque<Register> registers_;
  std::vector<Level> levels_;
  std::unordered_map<const VarNode*, Register*> vars_;
  std::unordered_map<const ExprNode*, Register*> compiled_;
  std::vector<Register*> point_;
  Register* result_ = nullptr;
  size_t count_ = 0;
};

Buffer evaluate_whole(const Tensor& stage, const std::vector<Axis>& axes, const Expr& body, const BufferOf& buffer_of,
                      const Params& params) {
  Buffer out(stage.type(), shape_at(lengths_of(axes), params.lengths));
  Evaluator(stage, axes, body, buffer_of, params).run(out, [](int64_t i) { return i; });
  return out;
}

// The arguments of a call, and the lengths that it has found so far.
struct Call {
  const Pipeline& pipeline;
  std::unordered_map<const TensorNode*, const Buffer*> given;
  Params params;

  Call(const Pipeline& pipeline, const std::vector<Buffer>& inputs, const std::vector<double>& scalars,
       const std::vector<Buffer>& state)
      : pipeline(pipeline), params{{}, check_arguments(pipeline, inputs, scalars, state)} {
    for (size_t i = 0; i < inputs.size(); ++i) given[pipeline.inputs()[i].node()] = &inputs[i];
    for (size_t i = 0; i < state.size(); ++i) given[pipeline.state().at(i).tensor.node()] = &state[i];
    for (size_t i = 0; i < scalars.size(); ++i) params.scalars[pipeline.params()[i].node().get()] = scalars[i];
  }

  // Keeps each stage only until its last reader is done.
  std::vector<Buffer> compute(const std::vector<Tensor>& wanted) {
    const std::vector<Tensor> stages = stages_in_order(wanted);
    const std::vector<Length> lengths = lengths_of(pipeline);
    std::unordered_map<const TensorNode*, int> readers;
    for (const Tensor& result : wanted) ++readers[result.node()];
    for (const Tensor& stage : stages) {
      for (const Tensor& read : tensors_read(stage->body)) ++readers[read.node()];
    }
    std::unordered_map<const TensorNode*, Buffer> values;
    const BufferOf buffer_of = [&](const Tensor& t) -> const Buffer& {
      return is_stage(t) ? values.at(t.node()) : *given.at(t.node());
    };
    for (const Tensor& stage : stages) {
      values.emplace(stage.node(), evaluate_whole(stage, stage->axes, stage->body, buffer_of, params));
      for (const Length& length : lengths) {
        if (length.var->source == stage)
          params.lengths[length.var.get()] = static_cast<int64_t>(values.at(stage.node()).get(0));
      }
      for (const Tensor& read : tensors_read(stage->body)) {
        if (--readers[read.node()] == 0) values.erase(read.node());
      }
    }
    std::vector<Buffer> results;
    for (const Tensor& result : wanted) {
      Buffer& value = values.at(result.node());
      results.push_back(--readers[result.node()] == 0 ? std::move(value) : Buffer(value));
    }
    return results;
  }
};

/// The most times that any part of `e` is computed for one value of it.
double repetitions(const Expr& e, std::unordered_map<const ExprNode*, double>& known) {
  if (!e->has_reduce) return 1;
  if (const auto found = known.find(e.node()); found != known.end()) return found->second;
  double most = 1;
  for (const Expr& arg : e->args) most = std::max(most, repetitions(arg, known));
  if (e->op == Op::reduce) {
    for (const Axis& axis : e->reduction->axes) most *= static_cast<double>(axis.extent());
  }
  return known[e.node()] = most;
}

void check_foldable(const Tensor& stage) {
  std::unordered_map<const ExprNode*, double> known;
  const double points = static_cast<double>(element_count(stage.shape())) * repetitions(stage->body, known);
  if (points <= max_folded_points) return;
  fail("too-large", stage->where,
       fmt::format("the constant '{}' takes {:.3g} steps to compute, and at most 2^32 are spent on one while compiling",
                   stage.name(), points));
}

Expr inline_stages(const Expr& e) {
  ExprMap<Expr> inlined;
  return rewrite(e, [&](const Expr& node) {
    if (node->op != Op::load || !is_stage(node->tensor)) return node;
    Expr& value = inlined[node];
    if (!value.defined()) value = instantiate(inline_stages(node->tensor->body), node->tensor->axes, node->args);
    return value;
  });
}

}  // namespace

Buffer evaluate_body(const Tensor& stage, const std::vector<Axis>& axes, const Expr& body, const BufferOf& buffer_of) {
  return evaluate_whole(stage, axes, body, buffer_of, {});
}

Buffer evaluate_constant(const Tensor& tensor) {
  if (is_constant(tensor)) return *tensor->data;
  const Pipeline closed(tensor.name(), {}, {tensor}, {}, tensor->where);
  std::ranges::for_each(closed.stages(), check_foldable);
  return std::move(evaluate(closed, {})[0]);
}

Buffer evaluate_at(const Pipeline& pipeline, int output, const std::vector<int64_t>& positions,
                   const std::vector<Buffer>& inputs, const std::vector<double>& params) {
  const std::vector<Buffer> state = initial_state(pipeline);
  Call call(pipeline, inputs, params, state);
  std::vector<Tensor> sources;
  for (const Length& length : lengths_of(pipeline)) {
    if (length.var->source.defined()) sources.push_back(length.var->source);
  }
  call.compute(sources);
  const Tensor& stage = pipeline.outputs().at(output);
  const BufferOf input = [&](const Tensor& t) -> const Buffer& { return *call.given.at(t.node()); };
  Buffer out(stage.type(), {std::ssize(positions)});
  Evaluator(stage, stage->axes, without_checks(inline_stages(stage->body)), input, call.params)
      .run(out, [&](int64_t i) { return positions[i]; });
  return out;
}

LengthValues check_arguments(const Pipeline& pipeline, const std::vector<Buffer>& inputs,
                             const std::vector<double>& params, const std::vector<Buffer>& state) {
  if (state.empty() && !pipeline.state().empty())
    return check_arguments(pipeline, inputs, params, initial_state(pipeline));
  const auto check = [](const Tensor& want, const Buffer& given) {
    if (given.type() == want.type() && (!want.extents().is_static() || given.shape() == want.shape())) return;
    fail("bad-argument", {},
         fmt::format("{} '{}' is {} {}, but was given {} {}", is_state(want) ? "state" : "input", want.name(),
                     extents_text(want.extents()), to_string(want.type()), shape_text(given.shape()),
                     to_string(given.type())));
  };
  std::vector<Shape> input_shapes, state_shapes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs.size() == pipeline.inputs().size()) check(pipeline.inputs()[i], inputs[i]);
    input_shapes.push_back(inputs[i].shape());
  }
  for (size_t i = 0; i < state.size(); ++i) {
    if (state.size() == pipeline.state().size()) check(pipeline.state()[i].tensor, state[i]);
    state_shapes.push_back(state[i].shape());
  }
  return bind_lengths(pipeline, input_shapes, params, state_shapes);
}

}  // namespace weft::ir

std::vector<weft::Buffer> weft::evaluate(const Pipeline& pipeline, const std::vector<Buffer>& inputs,
                                         const std::vector<double>& params) {
  std::vector<Buffer> state;
  return evaluate(pipeline, inputs, params, state);
}

std::vector<weft::Buffer> weft::evaluate(const Pipeline& pipeline, const std::vector<Buffer>& inputs,
                                         const std::vector<double>& params, std::vector<Buffer>& state) {
  if (state.empty()) state = initial_state(pipeline);
  ir::Call call(pipeline, inputs, params, state);
  std::vector<Tensor> wanted = pipeline.outputs();
  for (const State& each : pipeline.state()) wanted.push_back(each.next);
  std::vector<Buffer> results = call.compute(wanted);
  ir::check_next_state(pipeline, call.params.lengths);
  const auto next = results.begin() + std::ssize(pipeline.outputs());
  std::move(next, results.end(), state.begin());
  results.erase(next, results.end());
  return results;
}
