// Matrix products.

#include <algorithm>
#include <cctype>
#include <cmath>

#include "dsl/ops/reduction.h"
#include "models/onnx/operators.h"
#include "models/onnx/quantization.h"

namespace weft::onnx {
namespace {

/// Input 0 times input 1, each perhaps transposed. A product of dequantised operands runs on their integers.
ValueId multiply_inputs(Call& call, bool transpose_a, bool transpose_b) {
  const auto product_of = [&](ValueId a, ValueId b) {
    const ValueId left = transposed_if(call, transpose_a, a);
    return call.step("product", call.match().for_product(left, transposed_if(call, transpose_b, b)),
                     [](Name name, Tensors in) { return matrix_product(name, in[0], in[1]); });
  };
  const std::optional<Quantized> a = quantized_source(call.graph(), call.input(0));
  const std::optional<Quantized> b = quantized_source(call.graph(), call.input(1));
  const int column_axis = call.rank(1) - (transpose_b ? 2 : 1);
  if (!a || !b || call.rank(0) < 1 || call.rank(1) < 2 || a->quantization.scales.size() != 1 ||
      (b->quantization.scales.size() != 1 && b->quantization.axis != column_axis)) {
    return product_of(call.input(0), call.input(1));
  }
  const ValueId sums = product_of(centered(call, *a), centered(call, *b));
  return scale_sums(call, sums, *a, *b, static_cast<int>(call.graph()[sums].shape.size()) - 1, call.type(0));
}

void gemm(Call& call) {
  if (call.rank(1) != 2 || (call.rank(0) != 2 && call.opset() < 29)) unsupported("its operands are not matrices");
  call.ignore({"broadcast"});
  const ValueId product = multiply_inputs(call, call.flag("transA"), call.flag("transB"));
  const double alpha = call.real("alpha", 1);
  const double beta = call.real("beta", 1);
  std::vector<ValueId> terms{product};
  if (call.optional_input(2) != no_value && beta != 0) {
    const Extents shape = call.graph()[product].shape;
    terms.push_back(call.match().fitted(call.input(2), shape));
    if (ops::broadcast_extents(call.name(), {shape, call.graph()[terms[1]].shape}) != shape) {
      unsupported("it cannot add {} to a product of {}", extents_text(call.shape(2)), extents_text(shape));
    }
  }
  if (alpha == 1 && terms.size() == 1) return call.yield(product);
  call.yield(terms, [=](Name name, Tensors in) {
    return elementwise(name, in, [&](const std::vector<Expr>& x) {
      const auto scaled = [](const Expr& term, double factor) {
        if (factor == 1) return term;
        const Type type = is_integer(term.type()) && factor == std::floor(factor) ? i64 : f32;
        return cast(term.type(), cast(type, term) * ops::scalar(type, factor));
      };
      return x.size() == 1 ? scaled(x[0], alpha) : scaled(x[0], alpha) + scaled(x[1], beta);
    });
  });
}

/// The subscripts of an Einsum, with a digit for each dimension that an ellipsis stands for.
struct Equation {
  std::vector<std::string> operands;
  std::string result;
};

Equation parse_equation(std::string text, const std::vector<Tensor>& inputs) {
  const std::string original = text;
  const auto require = [&](bool condition) {
    if (!condition) unsupported("its equation '{}' does not fit its inputs", original);
  };
  // Ellipses line up from the right, so their digits count down to the same one.
  const std::string digits = "0123456789:;";
  static_assert(max_rank <= 12);
  const auto expand = [&](std::string term, std::int64_t count) {
    const std::size_t dots = term.find("...");
    if (dots != std::string::npos) term.erase(dots, 3);
    require(std::ranges::all_of(term, [](unsigned char c) { return std::isalpha(c); }) && count >= 0);
    return dots == std::string::npos ? term : term.insert(dots, digits.substr(digits.size() - count));
  };

  std::erase(text, ' ');
  const std::size_t arrow = text.find("->");
  std::string left = text.substr(0, arrow) + ",";
  require(std::ranges::count(left, ',') == std::ssize(inputs));
  Equation equation;
  std::string all;
  std::int64_t broadcast = 0;
  for (const Tensor& input : inputs) {
    const std::string term = left.substr(0, left.find(','));
    left.erase(0, term.size() + 1);
    const std::int64_t hidden = input.rank() - (std::ssize(term) - std::ranges::count(term, '.'));
    all += equation.operands.emplace_back(expand(term, hidden));
    require(std::ssize(equation.operands.back()) == input.rank());
    broadcast = std::max(broadcast, hidden);
  }
  std::string implicit = "...";
  std::ranges::sort(all);
  for (const unsigned char c : all) {
    if (std::isalpha(c) && std::ranges::count(all, c) == 1) implicit += static_cast<char>(c);
  }
  equation.result = expand(arrow == std::string::npos ? implicit : text.substr(arrow + 2), broadcast);
  for (const char c : equation.result)
    require(all.find(c) != std::string::npos && std::ranges::count(equation.result, c) == 1);
  return equation;
}

Tensor einsum(Name name, const std::string& text, Tensors inputs) {
  const Equation equation = parse_equation(text, inputs);
  std::map<char, Extent> extents;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    for (int d = 0; d < inputs[i].rank(); ++d) {
      Extent& extent = extents.emplace(equation.operands[i][d], 1).first->second;
      extent = ops::broadcast_extents(name, {{extent}, {inputs[i].extents()[d]}})[0];
    }
  }
  std::map<char, Axis> axes;
  std::vector<Axis> kept;
  std::vector<Axis> summed;
  for (const auto& [letter, extent] : extents) {
    const Axis axis{std::isalpha(letter) ? std::string(1, letter) : fmt::format("batch{}", axes.size()), extent};
    axes.emplace(letter, axis);
    if (equation.result.find(letter) == std::string::npos) summed.push_back(axis);
  }
  for (const char letter : equation.result) kept.push_back(axes.at(letter));

  Expr term;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    std::vector<Expr> index;
    for (const char letter : equation.operands[i]) index.emplace_back(axes.at(letter));
    const Expr factor = ops::broadcast_at(inputs[i], index);
    term = term.defined() ? term * factor : factor;
  }
  return compute(name, kept, summed.empty() ? term : ops::wrapping_sum(summed, term));
}

void import_einsum(Call& call) {
  const std::string text = call.text("equation");
  std::vector<ValueId> inputs = call.all_inputs();
  std::vector<Tensor> tensors;
  for (const ValueId id : inputs) tensors.push_back(call.graph()[id].tensor);
  const Equation equation = parse_equation(text, tensors);
  std::map<char, Extent> lengths;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Extents shape = tensors[i].extents();
    for (std::size_t d = 0; d < shape.size(); ++d) {
      if (!shape[d].is_static()) shape[d] = lengths.emplace(equation.operands[i][d], shape[d]).first->second;
    }
    inputs[i] = call.match().fitted(inputs[i], shape);
  }
  call.yield(inputs, [text](Name name, Tensors in) { return einsum(name, text, in); });
}

}  // namespace

Tensor matrix_product(Name name, const Tensor& a, const Tensor& b) {
  if (a.rank() != 1 && b.rank() != 1) return matmul(name, a, b);
  const Tensor product = matmul(name + ".matrix", a.rank() == 1 ? reshape(name + ".row", a, {1, -1}) : a,
                                b.rank() == 1 ? reshape(name + ".column", b, {-1, 1}) : b);
  Extents shape = product.extents();
  if (a.rank() == 1) shape.erase(shape.end() - 2);
  if (b.rank() == 1) shape.pop_back();
  return reshape(name, product, shape);
}

Operators product_operators() {
  return {
      {"MatMul", 1, [](Call& c) { c.yield(multiply_inputs(c, false, false)); }},
      {"Gemm", 6, gemm},
      {"Einsum", 12, import_einsum},
  };
}

}  // namespace weft::onnx
