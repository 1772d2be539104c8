// RNN, GRU and LSTM.

#include "dsl/ops/recurrent.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <deque>

#include "dsl/ops/movement.h"
#include "models/onnx/operators.h"

namespace weft::onnx {
namespace {

using ops::CellKind;

// The positions of the inputs.
enum Input : std::uint8_t { data, weights, recurrence, bias, lengths, hidden, cell, peepholes };

/// Each activation takes as many of the alphas and the betas as it has use for.
class Activations {
 public:
  explicit Activations(Call& call) {
    for (const double alpha : call.reals("activation_alpha")) alphas_.push_back(alpha);
    for (const double beta : call.reals("activation_beta")) betas_.push_back(beta);
  }

  ops::Activation next(std::string name) {
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
    using X = const Expr&;
    if (name == "sigmoid") return ops::logistic;
    if (name == "tanh") return ops::hyperbolic_tangent;
    if (name == "softplus") return ops::softplus;
    if (name == "relu") return [](X x) { return ops::at_least(x, 0); };
    if (name == "softsign") return [](X x) { return x / (1 + abs(x)); };
    if (name == "elu") return [a = alpha(1)](X x) { return ops::elu(x, a); };
    if (name == "leakyrelu") return [a = alpha(0.01)](X x) { return ops::leaky_relu(x, a); };
    if (name == "thresholdedrelu") return [a = alpha(1)](X x) { return select(x <= a, 0, x); };
    if (name == "affine") return [a = alpha(1), b = beta(0)](X x) { return a * x + b; };
    if (name == "scaledtanh") return [a = alpha(1), b = beta(1)](X x) { return a * tanh(b * x); };
    if (name == "hardsigmoid") return [a = alpha(0.2), b = beta(0.5)](X x) { return ops::clip(a * x + b, 0, 1); };
    unsupported("there is no activation '{}'", name);
  }

 private:
  static double take(std::deque<double>& values, double fallback) {
    if (values.empty()) return fallback;
    const double first = values.front();
    values.pop_front();
    return first;
  }
  double alpha(double fallback) { return take(alphas_, fallback); }
  double beta(double fallback) { return take(betas_, fallback); }

  std::deque<double> alphas_, betas_;
};

// One for each direction.
std::vector<ops::CellOptions> read_cells(Call& call, CellKind kind, std::size_t directions) {
  ops::CellOptions common;
  if (kind == CellKind::lstm) {
    common.places = {0, 2, 3, 1};
    common.forgets_as_it_learns = call.flag("input_forget");
  } else if (kind == CellKind::gru) {
    common.places = {1, 0, 2};
    common.resets_before_product = !call.flag("linear_before_reset");
  }
  std::vector<ops::CellOptions> cells(directions, common);
  const std::vector<std::string> names = call.texts("activations");
  const std::size_t each = kind == CellKind::lstm ? 3 : kind == CellKind::gru ? 2 : 1;
  // The default of a plain RNN lists two, whatever its direction.
  if (!names.empty() && names.size() != each * directions && !(kind == CellKind::plain && names.size() == 2))
    unsupported("it has {} activations, where {} are needed", names.size(), each * directions);
  Activations activations(call);
  auto name = names.begin();
  const double bound = call.real("clip", INFINITY);
  if (!(bound > 0)) unsupported("its attribute 'clip' is {}, and must be positive", bound);
  for (ops::CellOptions& options : cells) {
    if (!names.empty() && kind != CellKind::plain) options.gate = activations.next(*name++);
    if (!names.empty()) options.candidate = activations.next(*name++);
    if (!names.empty() && kind == CellKind::lstm) options.output = activations.next(*name++);
    if (std::isinf(bound)) continue;
    for (ops::Activation* activation : {&options.gate, &options.candidate})
      *activation = [bound, plain = *activation](const Expr& x) { return plain(ops::clip(x, -bound, bound)); };
  }
  return cells;
}

struct Layer {
  CellKind kind;
  std::vector<ops::CellOptions> cells;
  bool is_reversed;
  bool has_batch_first;

  std::vector<Tensor> operator()(Name name, std::vector<Tensor> in) const {
    const Type type = in[data].type();
    for (Tensor& tensor : in) {
      if (tensor.defined() && is_float(tensor.type())) tensor = ops::convert(tensor.name() + ".f32", tensor, f32);
    }
    for (const Input i : {data, hidden, cell}) {
      if (has_batch_first && in[i].defined()) in[i] = transpose(in[i].name() + ".by_time", in[i], {1, 0, 2}, {});
    }
    std::vector<RecurrentResults> directions;
    for (std::size_t d = 0; d < cells.size(); ++d) directions.push_back(direction(name, in, d));

    const auto joined = [&](const std::string& own, Tensor RecurrentResults::* part, int axis) {
      std::vector<Tensor> parts;
      for (const RecurrentResults& results : directions) {
        const Tensor& tensor = results.*part;
        Extents shape = tensor.extents();
        shape.insert(shape.begin() + axis, 1);
        parts.push_back(ops::generate(fmt::format("{}.part{}", own, parts.size()), shape, [&](std::vector<Expr> index) {
          // As in ONNX Runtime, a sequence with no steps ends in zeros.
          const Expr is_empty = axis == 0 && in[lengths].defined() ? in[lengths](index[1]) == 0 : false;
          index.erase(index.begin() + axis);
          return cast(type, select(is_empty, 0, tensor.at(index)));
        }));
      }
      const Tensor whole = concat(has_batch_first ? own + ".by_time" : own, parts, axis, {});
      if (!has_batch_first) return whole;
      return transpose(own, whole, axis == 0 ? std::vector{1, 0, 2} : std::vector{2, 0, 1, 3}, {});
    };
    std::vector<Tensor> outputs{joined(name, &RecurrentResults::outputs, 1),
                                joined(name + ".hidden", &RecurrentResults::hidden, 0)};
    if (kind == CellKind::lstm) outputs.push_back(joined(name + ".cell", &RecurrentResults::cell, 0));
    return outputs;
  }

  RecurrentResults direction(Name whole, Tensors in, std::size_t d) const {
    const bool goes_back = is_reversed || d == 1;
    const std::string name = whole + (goes_back ? ".backward" : ".forward");
    const auto own = [&](Input i, const char* suffix) {
      if (!in[i].defined()) return Tensor();
      const Extents& shape = in[i].extents();
      return ops::generate(name + suffix, Extents(shape.begin() + 1, shape.end()), [&](std::vector<Expr> index) {
        index.insert(index.begin(), d);
        return in[i].at(index);
      });
    };
    RecurrentWeights parts{own(weights, ".w"), own(recurrence, ".r")};
    if (const Tensor both = own(bias, ".b"); both.defined()) {
      const std::int64_t rows = both.shape()[0] / 2;
      parts.input_bias = ops::slice_axis(name + ".wb", both, 0, 0, rows);
      parts.hidden_bias = ops::slice_axis(name + ".rb", both, 0, rows, both.shape()[0] - rows);
    }
    ops::CellOptions options = cells[d];
    if (const Tensor stored = own(peepholes, ".p"); stored.defined()) {
      const std::int64_t size = stored.shape()[0] / 3;
      // The file has the output gate's before the forget gate's.
      options.peepholes = ops::generate(name + ".peepholes", {3, size},
                                        [&](const std::vector<Expr>& i) { return stored(2 * i[0] % 3 * size + i[1]); });
    }
    return ops::recurrent_layer(name, kind, in[data], parts, {own(hidden, ".h"), own(cell, ".c")}, options,
                                {goes_back, in[lengths]});
  }
};

// Weights of (directions, inputs, gates) in 8 bits, as floats in the standard order. The scale, at input `first`, and
// the zero point after it are for each direction, or for each of its gates.
ValueId dequantized(Call& call, Input which, int first) {
  const Shape shape = fixed("weights", call.shape(which));
  if (shape.size() != 3) unsupported("its input {} has {} dimensions, not 3", +which, shape.size());
  std::vector<ValueId> operands{call.input(which)};
  for (const int i : {first, first + 1}) {
    const Shape given = fixed("scaling", call.shape(i));
    const bool by_gate = given == Shape{shape[0], shape[2]};
    if (!by_gate && given != Shape{shape[0]} && !call.is_single(i))
      unsupported("its input {} is {}, for weights of {}", i, extents_text(given), extents_text(shape));
    operands.push_back(reshaped(call, call.input(i), {-1, by_gate ? shape[2] : 1, 1}));
  }
  return call.step("weights", operands, [shape](Name name, Tensors in) {
    return ops::generate(name, {shape[0], shape[2], shape[1]}, [&](const std::vector<Expr>& i) {
      const Expr centered = cast(i32, in[0](i[0], i[2], i[1])) - cast(i32, ops::broadcast_at(in[2], i));
      return cast(f32, centered) * cast(f32, ops::broadcast_at(in[1], i));
    });
  });
}

std::vector<ValueId> weights_of(Call& call, bool is_quantized) {
  if (!is_quantized) return {call.float_input(weights), call.float_input(recurrence)};
  const std::string note = "DynamicQuantizeLSTM runs in floats; ONNX Runtime also rounds its activations to 8 bits";
  if (std::ranges::count(call.graph().notes, note) == 0) call.graph().notes.push_back(note);
  return {dequantized(call, weights, peepholes + 1), dequantized(call, recurrence, peepholes + 3)};
}

void import_layer(Call& call, CellKind kind, bool is_quantized = false) {
  const std::string direction = call.choice("direction", {"forward", "reverse", "bidirectional"});
  const int directions = direction == "bidirectional" ? 2 : 1;
  const Layer layer{kind, read_cells(call, kind, directions), direction == "reverse",
                    call.opset() >= 14 && call.flag("layout")};
  if (call.opset() < 7) call.ignore({"output_sequence"});

  std::vector<ValueId> inputs = weights_of(call, is_quantized);
  inputs.insert(inputs.begin(), call.float_input(data));
  for (int i = bias; i <= (kind == CellKind::lstm ? peepholes : hidden); ++i) inputs.push_back(call.optional_input(i));
  inputs.resize(peepholes + 1, no_value);
  for (const auto& [i, rank] : {std::pair{data, 3},
                                {weights, 3},
                                {recurrence, 3},
                                {bias, 2},
                                {lengths, 1},
                                {hidden, 3},
                                {cell, 3},
                                {peepholes, 2}}) {
    if (inputs[i] == no_value) continue;
    if (call.rank(i) != rank) unsupported("its input {} has {} dimensions, not {}", +i, call.rank(i), rank);
    const bool is_state = i == hidden || i == cell;
    if (i != data && i != lengths && !call.shape(i)[is_state && layer.has_batch_first].is(directions))
      unsupported("its input {} is {}, which does not suit {} directions", +i, extents_text(call.shape(i)), directions);
    if (!is_state && i != lengths) continue;
    inputs[i] =
        call.match().fitted(inputs[i], is_state && !layer.has_batch_first, call.shape(data)[!layer.has_batch_first]);
  }
  const std::int64_t size = fixed("recurrence weights", call.graph()[inputs[recurrence]].shape)[2];
  if (call.integer("hidden_size", size) != size) unsupported("its attribute 'hidden_size' is not {}", size);
  if (inputs[peepholes] != no_value && !call.shape(peepholes)[1].is(3 * size))
    unsupported("its peepholes are {}, for a hidden size of {}", extents_text(call.shape(peepholes)), size);
  if (inputs[bias] != no_value) fixed("bias", call.shape(bias));
  for (const ValueId output : call.steps("output", inputs, layer, kind == CellKind::lstm ? 3 : 2)) call.yield(output);
}

}  // namespace

Operators recurrent_operators() {
  return {
      {"RNN", 1, [](Call& call) { import_layer(call, CellKind::plain); }},
      {"GRU", 1, [](Call& call) { import_layer(call, CellKind::gru); }},
      {"LSTM", 1, [](Call& call) { import_layer(call, CellKind::lstm); }},
      {"com.microsoft.DynamicQuantizeLSTM", 1, [](Call& call) { import_layer(call, CellKind::lstm, true); }},
  };
}

}  // namespace weft::onnx
