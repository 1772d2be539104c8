#include "models/tflite/quantized.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "dsl/ops/support.h"
#include "models/nodes.h"

namespace weft::tflite {
namespace {

using models::unfused;
using ops::rounding_shift;
using schema::Activation;

std::pair<float, float> real_bounds(Activation activation) {
  switch (activation) {
    case Activation::NONE: return {-INFINITY, INFINITY};
    case Activation::RELU: return {0, INFINITY};
    case Activation::RELU_N1_TO_1: return {-1, 1};
    case Activation::RELU6: return {0, 6};
    default:
      fail("unsupported-operator", {},
           fmt::format("it has the fused activation {} ({})", EnumNameActivation(activation),
                       static_cast<int>(activation)));
  }
}

Expr times(const Expr& a, const Expr& b) { return ops::doubling_high_multiply(a, b); }

// `value` with `fraction_bits` after the point.
Expr fixed(double value, int fraction_bits = 31) {
  return ops::scalar(i32, std::round(std::ldexp(value, fraction_bits)));
}

Expr saturating_shift(const Expr& x, int count, Type type = i32) {
  return cast(i32, ops::saturate(type, cast(i64, x) << count));
}

}  // namespace

std::int32_t Encoding::least() const { return is_signed(type) ? -(1 << (bits_of(type) - 1)) : 0; }

std::int32_t Encoding::most() const { return least() + (1 << bits_of(type)) - 1; }

std::int32_t Encoding::encode(float value) const {
  return static_cast<std::int32_t>(
      std::fmin(std::fmax(std::round(value / scale) + static_cast<double>(zero_point), least()), most()));
}

Expr Encoding::steps(const Expr& x) const { return cast(i32, x) - zero_point; }

Expr Encoding::from_steps(const Expr& steps, Activation activation) const {
  const auto [low, high] = bounds(activation);
  return cast(type, clamp(steps + zero_point, low, high));
}

Expr Encoding::real(const Expr& x) const { return cast(f32, steps(x)) * scale; }

Expr Encoding::from_real(const Expr& x) const {
  const auto only = [](const std::string&, const std::vector<double>& values) { return ops::scalar(f32, values[0]); };
  return cast(type, nearest_steps(x, {scale}, bits_of(type), only) + zero_point);
}

std::pair<std::int32_t, std::int32_t> Encoding::bounds(Activation activation) const {
  require_quantized({*this});
  const auto [low, high] = real_bounds(activation);
  return {encode(low), encode(high)};
}

Expr Encoding::activate(const Expr& x, Activation activation) const {
  if (activation == Activation::NONE) return x;
  if (quantized()) return clamp(x, bounds(activation).first, bounds(activation).second);
  const auto [low, high] = real_bounds(activation);
  const Expr raised = ops::at_least(x, ops::scalar(x.type(), low));
  return std::isinf(high) ? raised : ops::at_most(raised, ops::scalar(x.type(), high));
}

// Multiplying by 1 / scale shows that the result is `lower` or `lower + 1`. It is the second if IEEE division would
// give at least `lower + 0.5`: that is, if the true quotient is no more than half a unit in the last place below it.
// That test needs no division, and its products are exact, so it does not matter which of them a device fuses.
Expr nearest_steps(const Expr& x, const std::vector<float>& scales, int bits, const ChannelValue& of_channel) {
  const auto for_each_scale = [&](const std::string& part, const auto& f) {
    std::vector<double> values(scales.size());
    std::ranges::transform(scales, values.begin(), f);
    return of_channel(part, values);
  };
  const Expr scale = for_each_scale(".scale", std::identity());
  const Expr size = ops::at_most(abs(x), scale * std::ldexp(1.0, bits));
  const Expr lower = floor(size * for_each_scale(".inverse", [](double s) { return 1 / s; }));
  const Expr half = lower + 0.5;
  const Expr gap = half - unfused(half * (1 - 0x1p-24));

  // `half` has at most bits + 2 digits, so the scale is cut into parts that have the rest.
  constexpr int digits = std::numeric_limits<float>::digits;
  const int width = digits - bits - 2;
  const auto leading = [](double s, int count) {
    int exponent = 0;
    const double fraction = std::frexp(s, &exponent);
    return std::ldexp(std::trunc(std::ldexp(fraction, count)), exponent - count);
  };
  Expr excess = size;
  for (int first = 0; first < digits; first += width) {
    const auto part = [&](double s) { return leading(s, first + width) - leading(s, first); };
    excess = excess - half * for_each_scale(fmt::format(".scale{}", first), part);
  }
  const Expr steps = select(excess >= gap * scale * -0.5, lower + 1, lower);
  return select(x < 0, -steps, steps);
}

void require_quantized(std::initializer_list<Encoding> encodings) {
  for (const Encoding& encoding : encodings) {
    if (encoding.quantized()) continue;
    fail("unsupported-operator", {},
         fmt::format("it has a tensor of {} with no scale, where it needs a quantised one", to_string(encoding.type)));
  }
}

Expr scaled(const Expr& x, double multiplier) { return ops::rescale(x, ops::FixedPoint::of(multiplier)); }

Tensor by_table(const std::string& name, const Tensor& input, Type type,
                const std::function<std::int32_t(std::int32_t)>& f) {
  const Encoding range{input.type()};
  std::vector<double> table;
  for (std::int32_t x = range.least(); x <= range.most(); ++x) table.push_back(f(x));
  return ops::map(name, input, [&](const Expr& x) {
    return ops::lookup(name + ".table", type, table, cast(i32, x) - range.least());
  });
}

Expr leading_zeros(const Expr& x) {
  Expr count = ops::scalar(i32, 0);
  for (int step = 16; step > 0; step /= 2) count = count + select((x >> (32 - step - count)) == 0, step, 0);
  return count;
}

// Newton's method, on half of 1 + f, where f is what follows the leading one.
Fraction reciprocal(const Expr& x, int integer_bits) {
  const Expr zeros = leading_zeros(x);
  const Expr half = (((x << zeros) & INT32_MAX) >> 1) + (1 << 30);
  Expr estimate = fixed(48.0 / 17, 29) + times(half, fixed(-32.0 / 17, 29));
  for (int i = 0; i < 3; ++i)
    estimate = estimate + saturating_shift(times(estimate, fixed(1, 29) - times(half, estimate)), 2);
  return {saturating_shift(estimate, 1), integer_bits - zeros};
}

// Newton's method, with 3 integer bits, after scaling by a power of 4 into [2^27, 2^29).
Fraction inverse_sqrt(const Expr& x) {
  const Expr pairs = (leading_zeros(x) - 1) / 2 - 1;
  const Expr half = rounding_shift(select(pairs < 0, x >> 2, x << (2 * pairs)) >> 1, 1);
  Expr estimate = fixed(1, 28);
  for (int i = 0; i < 5; ++i) {
    const Expr cube = saturating_shift(times(times(estimate, estimate), estimate), 6);
    estimate = saturating_shift(times(fixed(1.5, 28), estimate) - times(half, cube), 3);
  }
  const Expr shift = 11 - pairs;
  const Expr mantissa = times(estimate, fixed(std::sqrt(0.5))) << max(-shift, 0);
  return {select(x <= 1, INT32_MAX, mantissa), select(x <= 1, 0, max(shift, 0))};
}

// A series about -1/8 for the part below a quarter, times a constant for each bit of the rest.
Expr exp_of_negative(const Expr& x) {
  constexpr int quarter = 1 << 24;
  const Expr part = (x & (quarter - 1)) - quarter;
  const Expr t = (part << 5) + fixed(1.0 / 8), t2 = times(t, t);
  const Expr series =
      t + rounding_shift(times(rounding_shift(times(t2, t2), 2) + times(t2, t), fixed(1.0 / 3)) + t2, 1);
  Expr result = fixed(std::exp(-1.0 / 8)) + times(fixed(std::exp(-1.0 / 8)), series);
  for (int bit = 0; bit < 7; ++bit) {
    result = select(((part - x) & (quarter << bit)) != 0, times(result, fixed(std::exp(-0.25 * (1 << bit)))), result);
  }
  return select(x == 0, INT32_MAX, result);
}

// In 16-bit fixed point throughout.
Expr quantized_hard_swish(const Expr& x, const Encoding& in, const Encoding& out) {
  const auto times16 = [](const Expr& a, ops::FixedPoint m) {
    return (a * std::min<std::int64_t>((std::int64_t{m.mantissa} + (1 << 15)) >> 16, INT16_MAX) + (1 << 14)) >> 15;
  };
  const float fine_scale = in.scale / 128;
  const auto to_output = ops::FixedPoint::of(fine_scale / out.scale),
             to_gate = ops::FixedPoint::of(fine_scale / (3.0F / 32768));
  if (bits_of(in.type) != 8 || to_output.shift > 0)
    fail("unsupported-operator", {}, "it needs 8 bits, and an output scale above 1/128 of the input's");
  const Expr fine = in.steps(x) * 128;
  const Expr gate = to_gate.shift > 0
                        ? saturating_shift(times16(saturating_shift(fine, to_gate.shift - 1, i16), to_gate), 1, i16)
                        : rounding_shift(times16(fine, to_gate), -to_gate.shift);
  const Expr product = ops::truncating_div(((gate + (1 << 15)) >> 1) * times16(fine, to_output), 1 << 15);
  return out.from_steps(rounding_shift(product, -to_output.shift));
}

}  // namespace weft::tflite
