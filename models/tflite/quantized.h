#pragma once

// The arithmetic of TFLite's quantised reference kernels, step for step. Every `Expr` of fixed point is an i32.

#include <functional>

#include "dsl/ops/scalar.h"
#include "tflite_schema.h"
#include "weft/tensor.h"

namespace weft::tflite {

/// How the elements of a tensor stand for numbers.
struct Encoding {
  Type type;
  float scale = 0;  // 0 unless it is quantised
  std::int32_t zero_point = 0;

  bool quantized() const { return scale != 0; }
  bool operator==(const Encoding&) const = default;

  std::int32_t least() const;
  std::int32_t most() const;
  /// The element nearest to `value`.
  std::int32_t encode(float value) const;

  /// The i32 `x - zero_point`.
  Expr steps(const Expr& x) const;
  /// The inverse, saturated and kept within the bounds of `activation`.
  Expr from_steps(const Expr& steps, schema::Activation activation = schema::Activation::NONE) const;
  /// The f32 that a quantised element stands for, and the inverse.
  Expr real(const Expr& x) const;
  Expr from_real(const Expr& x) const;

  /// The least and the greatest quantised result of `activation`.
  std::pair<std::int32_t, std::int32_t> bounds(schema::Activation activation) const;
  /// A fused activation on one element, quantised or not.
  Expr activate(const Expr& x, schema::Activation activation) const;
};

/// The f32 `x / scale` with halves rounded away from zero, or for a quotient past 2^bits, that bound. It has the
/// result of an IEEE division on a device whose own is inexact. `of_channel(part, values)` gives the one of `values`,
/// which has an entry for each of `scales`, that applies to `x`.
using ChannelValue = std::function<Expr(const std::string& part, const std::vector<double>& values)>;
Expr nearest_steps(const Expr& x, const std::vector<float>& scales, int bits, const ChannelValue& of_channel);

/// Throws unless each of `encodings` is quantised.
void require_quantized(std::initializer_list<Encoding> encodings);

/// `x * multiplier`, rounded twice.
Expr scaled(const Expr& x, double multiplier);

/// The stage that gives `f` of each element of `input`, from a table of the results for every integer of its type.
Tensor by_table(const std::string& name, const Tensor& input, Type type,
                const std::function<std::int32_t(std::int32_t)>& f);

/// `mantissa * 2^-(31 + shift)`.
struct Fraction {
  Expr mantissa;
  Expr shift;
};
/// One over a positive number with `integer_bits` before its point.
Fraction reciprocal(const Expr& x, int integer_bits);
/// One over the root of an integer.
Fraction inverse_sqrt(const Expr& x);
/// e^x, with no integer bits, for x <= 0 with 5 integer bits.
Expr exp_of_negative(const Expr& x);
/// The zeros before the first one of a 32-bit number that is not negative; 31 for 0.
Expr leading_zeros(const Expr& x);

Expr quantized_hard_swish(const Expr& x, const Encoding& in, const Encoding& out);

}  // namespace weft::tflite
