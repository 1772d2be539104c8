// Operators that work element by element.

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "dsl/ops/scalar.h"
#include "models/onnx/doubles.h"
#include "models/onnx/operators.h"

namespace weft::onnx {
namespace {

using Unary = std::function<Expr(const Expr&)>;
using Binary = std::function<Expr(const Expr&, const Expr&)>;

void unary(Call& call, Unary f) {
  call.yield({call.input(0)}, [f = std::move(f)](Name name, Tensors in) { return ops::map(name, in[0], f); });
}

/// Computes in f32, so that the constants of `f` keep their precision in an f16 model.
void unary_in_f32(Call& call, Unary f) {
  unary(call, [f = std::move(f)](const Expr& x) { return cast(x.type(), f(cast(f32, x))); });
}

void float_unary(Call& call, Unary f) {
  call.float_input(0);
  unary_in_f32(call, std::move(f));
}

template <Expr (*f)(const Operand&)>
void math(Call& call) {
  float_unary(call, f);
}

/// `value`, padded with extents of 1 so that its first dimension lines up with `axis` of input 0.
ValueId aligned(Call& call, ValueId value, int axis) {
  Extents shape = call.graph()[value].shape;
  if (axis + std::ssize(shape) > call.rank(0)) unsupported("its second input does not fit at axis {}", axis);
  shape.resize(call.rank(0) - axis, 1);
  return reshaped(call, value, shape);
}

void binary(Call& call, Binary f) {
  ValueId right = call.input(1);
  if (call.opset() < 7) {
    if (call.flag("broadcast") && call.has("axis")) right = aligned(call, right, call.axis(call.rank(0), 0));
    call.ignore({"axis"});
  }
  call.yield(call.match().broadcast({call.input(0), right}),
             [f = std::move(f)](Name name, Tensors in) { return ops::zip(name, in[0], in[1], f); });
}

template <Expr (*f)(const Operand&, const Operand&)>
void infix(Call& call) {
  binary(call, f);
}

void variadic(Call& call, Binary f, bool average = false) {
  call.yield(call.match().broadcast(call.all_inputs()), [f = std::move(f), average](Name name, Tensors in) {
    return elementwise(name, in, [&](const std::vector<Expr>& operands) {
      Expr result = operands[0];
      for (std::size_t i = 1; i < operands.size(); ++i) result = f(result, operands[i]);
      return average ? result / operands.size() : result;
    });
  });
}

template <Expr (*f)(const Operand&, const Operand&)>
void comparison(Call& call) {
  if (!is_double(call.binding(0)) && !is_double(call.binding(1))) return binary(call, f);
  compare_doubles(call, f);
}

/// As `binary`, but an integer divisor of zero fails the run, as it does in ONNX Runtime.
void division(Call& call, const char* op, Binary f) {
  if (is_float(call.type(1)) || (call.is_constant(1) && std::ranges::count(call.input_reals(1), 0.0) == 0))
    return binary(call, std::move(f));
  binary(call, [f = std::move(f), message = fmt::format("{} '{}' divides by zero", op, call.name())](
                   const Expr& a, const Expr& b) { return require(b != 0, f(a, b), message); });
}

void divide(Call& call) {
  division(call, "Div",
           [](const Expr& a, const Expr& b) { return is_float(a.type()) ? a / b : ops::truncating_div(a, b); });
}

void modulo(Call& call) {
  division(call, "Mod", [truncates = call.flag("fmod")](const Expr& a, const Expr& b) {
    if (!is_float(a.type())) return truncates ? ops::truncating_mod(a, b) : a % b;
    const Expr rest = fmod(a, b);
    return truncates ? rest : select(rest != 0 && (rest < 0) != (b < 0), rest + b, rest);
  });
}

Expr power(const Expr& base, const Expr& exponent) {
  const Type type = base.type();
  Expr real = cast(type, pow(cast(f32, base), cast(f32, exponent)));
  if (is_integer(exponent.type())) {
    // A large odd exponent is even as a float.
    return is_float(type) ? select(base < 0 && (exponent & 1) != 0, -abs(real), real)
                          : ops::integer_pow(base, exponent);
  }
  if (is_float(type)) return real;
  // A float power may fall just short of a whole number, which the cast would then truncate.
  return select(exponent == floor(exponent), ops::integer_pow(base, cast(i64, exponent)), real);
}

void import_pow(Call& call) {
  const bool is_square = call.is_constant(1) && call.is_single(1) && call.input_real(1) == 2;
  binary(call, is_square ? [](const Expr& base, const Expr&) { return base * base; } : power);
}

void bit_shift(Call& call) {
  call.text("direction");
  binary(call, [left = call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT"](const Expr& x, const Expr& count) {
    const int bits = bits_of(x.type());
    const Expr overflow = !left && is_signed(x.type()) ? x >> (bits - 1) : ops::scalar(x.type(), 0);
    return select(count >= 0 && count < bits, left ? x << count : x >> count, overflow);
  });
}

void prelu(Call& call) {
  ValueId slope = call.input(1);
  // Until opset 7, a vector of slopes runs along the channels.
  if (call.opset() < 7 && call.rank(1) == 1 && call.rank(0) > 1) slope = aligned(call, slope, 1);
  call.yield(call.match().broadcast({call.input(0), slope}),
             [](Name name, Tensors in) { return ops::zip(name, in[0], in[1], ops::leaky_relu); });
}

void clip(Call& call) {
  if (call.opset() < 11) {
    return float_unary(call, [low = call.real("min", -FLT_MAX), high = call.real("max", FLT_MAX)](const Expr& x) {
      return ops::clip(x, low, high);
    });
  }
  // A constant bound becomes a number in the kernel, unless a double cannot hold it.
  std::vector<ValueId> inputs{call.input(0), no_value, no_value};
  std::vector<std::optional<double>> numbers(3);
  for (const int i : {1, 2}) {
    if (!call.has_input(i)) {
      if (call.type(0) == f32) numbers[i] = i == 1 ? -FLT_MAX : FLT_MAX;
      continue;
    }
    if (!call.is_single(i)) unsupported("its bounds are not single numbers");
    if (call.is_constant(i) && bits_of(call.type(i)) < 64) {
      numbers[i] = call.input_real(i);
    } else {
      inputs[i] = reshaped(call, call.input(i), {});
    }
  }
  call.yield(inputs, [numbers](Name name, Tensors in) {
    return ops::map(name, in[0], [&](Expr x) {
      for (const int i : {1, 2}) {
        if (!numbers[i] && !in[i].defined()) continue;
        const Expr bound = numbers[i] ? ops::scalar(x.type(), *numbers[i]) : cast(x.type(), in[i]());
        x = i == 1 ? ops::at_least(x, bound) : ops::at_most(x, bound);
      }
      return x;
    });
  });
}

/// No `type` stands for double.
void cast_to(Call& call, std::optional<Type> type) {
  call.ignore({"saturate", "round_mode"});  // They concern the 8-bit floats alone.
  if (!type) return cast_to_double(call);
  const Binding& operand = call.binding(0);
  const TensorDef* foreign = operand.foreign_constant;
  if (foreign && foreign->numbers) return call.yield(call.constant({*type, foreign->shape, *foreign->numbers}));
  const ValueId source = operand.narrow != no_value ? operand.narrow : call.input(0);
  if (call.graph()[source].type == type) return call.yield(source);
  call.yield({source}, [to = *type](Name name, Tensors in) {
    return ops::map(name, in[0], [&](const Expr& x) { return to == boolean ? x != 0 : cast(to, x); });
  });
}

void import_cast(Call& call) {
  const bool to_double = call.integer("to") == static_cast<std::int64_t>(DataType::float64);
  cast_to(call, to_double ? std::nullopt : std::optional{call.type_attribute("to")});
}

void cast_like(Call& call) { cast_to(call, is_double(call.binding(1)) ? std::nullopt : std::optional{call.type(1)}); }

void dropout(Call& call) {
  call.ignore({"ratio", "seed"});
  const bool trains = call.opset() < 7 ? !call.flag("is_test", true) : call.has_input(2) && call.input_integer(2) != 0;
  call.optional_input(1);
  if (trains && !(call.has_input(1) && call.input_real(1) == 0)) unsupported("it is in training mode");
  call.yield(call.input(0));
  if (!call.wants_output(1)) return;
  const Expr kept = ops::scalar(call.opset() < 10 ? call.type(0) : boolean, 1);
  yield_generated(call, call.shape(0), [kept](const std::vector<Expr>&) { return kept; });
}

void where(Call& call) {
  call.yield(call.match().broadcast({call.input(0), call.input(1), call.input(2)}), [](Name name, Tensors in) {
    return elementwise(name, in, [](const std::vector<Expr>& x) { return select(x[0], x[1], x[2]); });
  });
}

void is_infinite(Call& call) {
  call.float_input(0);
  unary(call, [up = call.flag("detect_positive", true), down = call.flag("detect_negative", true)](const Expr& x) {
    return (Expr{up} && x == ops::highest(x.type())) || (Expr{down} && x == ops::lowest(x.type()));
  });
}

void hard_sigmoid(Call& call) {
  float_unary(call, [alpha = call.real("alpha", 0.2), beta = call.real("beta", 0.5)](const Expr& x) {
    return ops::clip(alpha * x + beta, 0, 1);
  });
}

void selu(Call& call) {
  float_unary(call, [alpha = call.real("alpha", 1.67326319217681884765625),
                     gamma = call.real("gamma", 1.05070102214813232421875)](const Expr& x) {
    return gamma * ops::elu(x, alpha);
  });
}

void shrink(Call& call) {
  unary(call, [bias = call.real("bias", 0), limit = call.real("lambd", 0.5)](const Expr& x) {
    const Type type = is_integer(x.type()) && bias == std::floor(bias) ? i64 : f32;
    const Expr real = cast(f32, x), value = cast(type, x), step = ops::scalar(type, bias);
    return cast(x.type(), select(real < -limit, value + step, select(real > limit, value - step, 0)));
  });
}

void gelu(Call& call) {
  const bool approximate = call.choice("approximate", {"none", "tanh"}) == "tanh";
  float_unary(call, [approximate](const Expr& x) { return ops::gelu(x, approximate); });
}

/// An activation whose one attribute is "alpha".
void with_alpha(Call& call, double fallback, Expr (*f)(const Expr& x, double alpha)) {
  float_unary(call, [f, alpha = call.real("alpha", fallback)](const Expr& x) { return f(x, alpha); });
}

Expr celu(const Expr& x, double alpha) { return ops::at_least(x, 0) + min(alpha * expm1(x / alpha), 0); }
Expr leaky_relu(const Expr& x, double alpha) { return ops::leaky_relu(x, ops::scalar(f32, alpha)); }
Expr swish(const Expr& x, double alpha) { return x * ops::logistic(alpha * x); }
Expr thresholded_relu(const Expr& x, double alpha) { return select(x > alpha, x, 0); }

}  // namespace

Operators elementwise_operators() {
  constexpr const char* casts = "from bfloat16 or 4 bits: constants only; a double may only be compared or cast again";
  return {
      {"Abs", 6, [](Call& c) { unary(c, [](const Expr& x) { return abs(x); }); }},
      {"Neg", 6, [](Call& c) { unary(c, [](const Expr& x) { return -x; }); }},
      {"Not", 1, [](Call& c) { unary(c, [](const Expr& x) { return !x; }); }},
      {"BitwiseNot", 18, [](Call& c) { unary(c, [](const Expr& x) { return ~x; }); }},
      {"Sign", 9, [](Call& c) { unary(c, ops::sign); }},
      {"IsNaN", 9, [](Call& c) { unary(c, [](const Expr& x) { return x != x; }); }},
      {"IsInf", 10, is_infinite},
      {"Reciprocal", 6, [](Call& c) { float_unary(c, [](const Expr& x) { return 1 / x; }); }},
      {"Erf", 9, [](Call& c) { unary_in_f32(c, [](const Expr& x) { return erf(x); }); }},
      {"Floor", 6, math<floor>},
      {"Ceil", 6, math<ceil>},
      {"Round", 11, math<round>},
      {"Sqrt", 6, math<sqrt>},
      {"Exp", 6, math<exp>},
      {"Expm1", 29, math<expm1>},
      {"Log", 6, math<log>},
      {"Log1p", 29, math<log1p>},
      {"Sin", 7, math<sin>},
      {"Cos", 7, math<cos>},
      {"Tan", 7, math<tan>},
      {"Asin", 7, math<asin>},
      {"Acos", 7, math<acos>},
      {"Atan", 7, math<atan>},
      {"Sinh", 9, math<sinh>},
      {"Cosh", 9, math<cosh>},
      {"Tanh", 6, math<tanh>},
      {"Asinh", 9, math<asinh>},
      {"Acosh", 9, math<acosh>},
      {"Atanh", 9, math<atanh>},

      {"Relu", 6, [](Call& c) { unary(c, [](const Expr& x) { return ops::at_least(x, 0); }); }},
      {"Sigmoid", 6, [](Call& c) { float_unary(c, ops::logistic); }},
      {"HardSwish", 14, [](Call& c) { float_unary(c, ops::hard_swish); }},
      {"Softplus", 1, [](Call& c) { float_unary(c, ops::softplus); }},
      {"Softsign", 1, [](Call& c) { float_unary(c, [](const Expr& x) { return x / (1 + abs(x)); }); }},
      {"Mish", 18, [](Call& c) { float_unary(c, [](const Expr& x) { return x * tanh(ops::softplus(x)); }); }},
      {"Elu", 6, [](Call& c) { with_alpha(c, 1, ops::elu); }},
      {"Celu", 12, [](Call& c) { with_alpha(c, 1, celu); }},
      {"LeakyRelu", 6, [](Call& c) { with_alpha(c, 0.01, leaky_relu); }},
      {"Swish", 24, [](Call& c) { with_alpha(c, 1, swish); }},
      {"ThresholdedRelu", 10, [](Call& c) { with_alpha(c, 1, thresholded_relu); }},
      {"HardSigmoid", 6, hard_sigmoid},
      {"Selu", 6, selu},
      {"Shrink", 9, shrink},
      {"Gelu", 20, gelu},
      {"com.microsoft.Gelu", 1, gelu},
      {"PRelu", 6, prelu},
      {"Clip", 6, clip},

      {"Add", 6, infix<(operator+)>},
      {"Sub", 6, infix<(operator-)>},
      {"Mul", 6, infix<(operator*)>},
      {"Div", 6, divide},
      {"Mod", 10, modulo},
      {"Pow", 1, import_pow},
      {"Equal", 1, comparison<(operator==)>},
      {"Less", 1, comparison<(operator<)>},
      {"LessOrEqual", 12, comparison<(operator<=)>},
      {"Greater", 1, comparison<(operator>)>},
      {"GreaterOrEqual", 12, comparison<(operator>=)>},
      {"And", 1, infix<(operator&&)>},
      {"Or", 1, infix<(operator||)>},
      {"Xor", 1, infix<(operator!=)>},
      {"BitwiseAnd", 18, infix<(operator&)>},
      {"BitwiseOr", 18, infix<(operator|)>},
      {"BitwiseXor", 18, infix<(operator^)>},
      {"BitShift", 11, bit_shift},
      {"Max", 6, [](Call& c) { variadic(c, ops::maximum); }},
      {"Min", 6, [](Call& c) { variadic(c, ops::minimum); }},
      {"Sum", 6, [](Call& c) { variadic(c, std::plus<>{}); }},
      {"Mean", 6, [](Call& c) { variadic(c, std::plus<>{}, true); }},
      {"Where", 9, where},

      {"Cast", 6, import_cast, casts},
      {"CastLike", 15, cast_like, casts},
      {"Identity", 1, [](Call& c) { c.yield(c.input(0)); }},
      {"Dropout", 6, dropout, "inference only"},
  };
}

}  // namespace weft::onnx
