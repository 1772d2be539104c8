// Resize and Upsample: as tables of taps, or as formulas where an extent depends on lengths. Coordinates are worked out
// in f32, as ONNX Runtime does, so that a nearest neighbour at a tie is the same one.

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "dsl/ops/movement.h"
#include "models/folding.h"
#include "models/nodes.h"
#include "models/onnx/operators.h"

namespace weft::onnx {
namespace {

constexpr double max_taps = 1 << 24;  // along one axis

struct Method {
  std::string mode;
  std::string coordinates = "asymmetric";
  std::string nearest;  // empty before opset 11
  double cubic_a = -0.75;
  bool exclude_outside = false;
  bool antialias = false;
  double outside_value = 0;
};

/// One axis of a resize.
struct Stretch {
  Extent from;
  Extent to;
  float scale = 1;  // 0 if it is `to / from`, and depends on lengths
  float roi_start = 0;
  float roi_end = 1;

  bool changes() const { return !to.is(from) || scale != 1 || roi_start != 0 || roi_end != 1; }
  bool has_table() const { return from.is_static() && to.is_static(); }
};

float source_coordinate(const Method& method, const Stretch& s, std::int64_t position) {
  const auto x = static_cast<float>(position);
  const auto from = static_cast<float>(s.from.max());
  const auto to = static_cast<float>(s.to.max());
  const std::string& kind = method.coordinates;
  if (kind == "asymmetric") return x / s.scale;
  if (kind == "tf_half_pixel_for_nn") return (x + 0.5F) / s.scale;
  if (kind == "align_corners") return s.to.is(1) ? 0 : x * (from - 1) / (to - 1);
  if (kind == "tf_crop_and_resize") {
    if (s.to.is(1)) return 0.5F * (s.roi_start + s.roi_end) * (from - 1);
    return s.roi_start * (from - 1) + x * (s.roi_end - s.roi_start) * (from - 1) / (to - 1);
  }
  if (kind == "pytorch_half_pixel" && s.to.is(1)) return 0;
  if (kind != "half_pixel_symmetric") return (x + 0.5F) / s.scale - 0.5F;
  const float offset = from / 2 * (1 - to / (s.scale * from));
  return static_cast<float>(offset + (x + 0.5) / s.scale - 0.5);
}

double nearest_position(const Method& method, const Stretch& s, double x) {
  if (method.nearest == "round_prefer_floor") return std::ceil(x - 0.5);
  if (method.nearest == "round_prefer_ceil") return std::floor(x + 0.5);
  return method.nearest == "ceil" || (method.nearest.empty() && s.scale < 1) ? std::ceil(x) : std::floor(x);
}

double filter_weight(const Method& method, double distance) {
  const double d = std::abs(distance);
  const double a = method.cubic_a;
  if (method.mode == "linear") return std::max(1 - d, 0.0);
  if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
  return d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

ops::Taps taps_of(const Method& method, const Stretch& s, int axis) {
  const double sharpness = method.antialias ? std::min(s.scale, 1.0F) : 1;
  const double count = method.mode == "nearest" ? 1 : 2 * std::ceil((method.mode == "linear" ? 1 : 2) / sharpness);
  if (count * static_cast<double>(s.to.max()) > max_taps)
    unsupported("resizing {} to {} needs too many taps", s.from.max(), s.to.max());
  ops::Taps taps{axis, static_cast<int>(count)};
  for (std::int64_t i = 0; i < s.to.max(); ++i) {
    const double x = source_coordinate(method, s, i);
    if (method.mode == "nearest") {
      taps.positions.push_back(nearest_position(method, s, x));
      continue;
    }
    for (int k = 0; k < taps.count; ++k) {
      const double position = taps.positions.emplace_back(std::floor(x) - count / 2 + 1 + k);
      const bool is_excluded =
          method.exclude_outside && (position < 0 || position >= static_cast<double>(s.from.max()));
      taps.weights.push_back(is_excluded ? 0 : filter_weight(method, (position - x) * sharpness));
    }
    const std::span weights = std::span{taps.weights}.last(taps.count);
    const double total = std::reduce(weights.begin(), weights.end());
    for (double& weight : weights) weight = total == 0 ? 0 : weight / total;
  }
  return taps;
}

/// As `source_coordinate`.
Expr source_formula(const Method& method, const Stretch& s, const Expr& position) {
  const Expr x = cast(f32, position), from = cast(f32, s.from), to = cast(f32, s.to);
  const Expr scale = s.scale == 0 ? models::exact_division(to, from) : ops::scalar(f32, s.scale);
  int exponent = 0;
  const bool is_power_of_two = std::frexp(s.scale, &exponent) == 0.5F;
  // Only the choice of a nearest neighbour can turn on the last bit.
  const auto divide = [&](const Expr& a, const Expr& b) {
    return method.mode == "nearest" ? models::exact_division(a, b) : a / b;
  };
  const auto unscaled = [&](const Expr& a) { return is_power_of_two ? a * (1 / s.scale) : divide(a, scale); };
  const std::string& kind = method.coordinates;
  if (kind == "asymmetric") return unscaled(x);
  if (kind == "tf_half_pixel_for_nn") return unscaled(x + 0.5);
  if (kind == "align_corners") return divide(x * (from - 1), max(to - 1, 1));
  if (kind == "pytorch_half_pixel") return select(s.to > 1, unscaled(x + 0.5) - 0.5, 0);
  if (kind == "half_pixel") return unscaled(x + 0.5) - 0.5;
  unsupported("its mode '{}' needs static extents", kind);
}

Expr nearest_formula(const Method& method, const Stretch& s, const Expr& position) {
  const bool floors = method.nearest == "floor" || method.nearest.empty();
  const bool repeats =
      floors ? method.coordinates == "asymmetric" : method.coordinates == "half_pixel" && method.nearest != "ceil";
  if (repeats && s.scale >= 1 && s.scale == std::floor(s.scale)) return position / static_cast<std::int64_t>(s.scale);
  const Expr x = source_formula(method, s, position);
  if (method.nearest == "round_prefer_floor") return cast(i32, select(x - floor(x) > 0.5, ceil(x), floor(x)));
  if (method.nearest == "round_prefer_ceil") return cast(i32, select(x - floor(x) >= 0.5, ceil(x), floor(x)));
  return cast(i32, method.nearest == "ceil" || (method.nearest.empty() && s.scale < 1) ? ceil(x) : floor(x));
}

/// Of f32s, along one axis.
Tensor cubic_by_formula(Name name, const Tensor& input, const Method& method, const Stretch& s, int axis) {
  Extents shape = input.extents();
  shape[axis] = s.to;
  return ops::generate(name, shape, [&](std::vector<Expr> index) {
    const Expr x = source_formula(method, s, index[axis]);
    const double a = method.cubic_a;
    Expr total = ops::scalar(f32, 0), weights = total;
    for (const int tap : {-1, 0, 1, 2}) {
      const Expr position = cast(i32, floor(x) + tap), d = abs(floor(x) + tap - x);
      Expr weight = tap == 0 || tap == 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : a * (((d - 5) * d + 8) * d - 4);
      if (method.exclude_outside) weight = select(position >= 0 && position < s.from, weight, 0);
      index[axis] = clamp(position, 0, s.from - 1);
      total = total + weight * input.at(index);
      weights = weights + weight;
    }
    return ops::unless_empty(input, axis, axis + 1, method.exclude_outside ? total / weights : total);
  });
}

Tensor resize_by_formula(Name name, const Tensor& input, const Method& method, const std::vector<Stretch>& stretches) {
  if (method.antialias && method.mode != "nearest") unsupported("its antialiasing needs static extents");
  const bool is_cubic = method.mode == "cubic";
  const bool is_direct = method.mode == "nearest" || (is_float(input.type()) && !is_cubic);
  Tensor source = is_direct ? input : ops::convert(name + ".float", input, f32);
  std::vector<ops::Scaling> scalings;
  for (int axis = 0; axis < input.rank(); ++axis) {
    const Stretch& s = stretches[axis];
    if (!s.changes()) continue;
    if (is_cubic) source = cubic_by_formula(fmt::format("{}.axis{}", name, axis), source, method, s, axis);
    const auto formula = method.mode == "nearest" ? nearest_formula : source_formula;
    scalings.push_back({axis, s.to, std::bind_front(formula, method, s)});
  }
  if (is_direct) return ops::resize(name, source, scalings);
  return ops::map(name, is_cubic ? source : ops::resize(name + ".resampled", source, scalings), [&](const Expr& x) {
    return cast(input.type(), is_cubic && !is_float(input.type()) ? round(x) : x);
  });
}

Tensor resize(Name name, const Tensor& input, const Method& method, const std::vector<Stretch>& stretches) {
  if (std::ranges::any_of(stretches, [](const Stretch& s) { return s.changes() && !s.has_table(); }))
    return resize_by_formula(name, input, method, stretches);
  const bool crops = method.coordinates == "tf_crop_and_resize";
  std::vector<ops::Taps> taps;
  for (int axis = 0; axis < input.rank(); ++axis) {
    const Stretch& s = stretches[axis];
    if (s.changes()) taps.push_back(taps_of(method, s, axis));
  }
  if (taps.empty() || (!crops && (method.mode == "nearest" || is_float(input.type()))))
    return ops::resample(name, input, taps);

  const Tensor source = method.mode == "nearest" ? input : ops::convert(name + ".float", input, f32);
  const Tensor resampled = ops::resample(name + ".resampled", source, taps);
  return ops::generate(name, resampled.extents(), [&](const std::vector<Expr>& index) {
    Expr inside = true;
    for (const ops::Taps& each : taps) {
      const Stretch& s = stretches[each.axis];
      std::vector<double> is_inside;
      for (std::int64_t i = 0; i < s.to.max(); ++i) {
        const float x = source_coordinate(method, s, i);
        is_inside.push_back(!crops || (x >= 0 && x <= static_cast<float>(s.from.max() - 1)));
      }
      inside = inside && ops::lookup(fmt::format("{}.inside{}", name, each.axis), boolean, is_inside, index[each.axis]);
    }
    // As in ONNX Runtime, an integer is truncated unless it is filtered for aliasing or cubic.
    const bool rounds =
        !is_float(input.type()) && (method.mode == "cubic" || (method.mode == "linear" && method.antialias));
    const Expr value = rounds ? round(resampled.at(index)) : resampled.at(index);
    return select(inside, cast(input.type(), value), ops::scalar(input.type(), method.outside_value));
  });
}

void scale_by(Stretch& s, double scale, bool rounds = false) {
  s.scale = static_cast<float>(scale);
  const float exact = s.scale * static_cast<float>(s.from.max());
  const float extent = rounds ? std::round(exact) : std::floor(exact);
  const std::optional<Extent> formula = s.scale == 1         ? s.from
                                        : s.from.is_static() ? std::nullopt
                                                             : models::formula_of(floor(cast(f32, s.from) * s.scale));
  if (!(s.scale > 0 && extent >= 0 && extent <= max_taps) || (!s.from.is_static() && !formula))
    unsupported("it cannot scale an extent of {} by {}", to_string(s.from), scale);
  s.to = formula.value_or(static_cast<std::int64_t>(extent));
}

std::vector<Stretch> unchanged(const Extents& shape) {
  std::vector<Stretch> stretches;
  for (const Extent& extent : shape) stretches.push_back({extent, extent});
  return stretches;
}

void yield_resized(Call& call, const Method& method, const std::vector<Stretch>& stretches) {
  for (const Stretch& s : stretches) call.match().require_at_most(min(s.to, 1), s.from, "an input that is not empty");
  call.yield({call.input(0)}, [=](Name name, Tensors in) { return resize(name, in[0], method, stretches); });
}

/// Also Resize in opset 10.
void upsample(Call& call) {
  Method method{call.choice("mode", {"nearest", "linear", "bilinear"})};
  if (method.mode == "bilinear") method.mode = "linear";
  const std::vector<double> scales =
      call.opset() < 7   ? std::vector<double>{1, 1, call.real("height_scale", 1), call.real("width_scale", 1)}
      : call.opset() < 9 ? call.reals("scales")
                         : call.input_reals(1);
  if (std::ssize(scales) != call.rank(0)) unsupported("it has {} scales for {} axes", scales.size(), call.rank(0));
  std::vector<Stretch> stretches = unchanged(call.shape(0));
  for (std::size_t i = 0; i < scales.size(); ++i) scale_by(stretches[i], scales[i]);
  yield_resized(call, method, stretches);
}

void size_to(Call& call, std::vector<Stretch>& stretches, const std::vector<int>& axes, const Extents& sizes) {
  std::vector<float> scales;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    Stretch& s = stretches[axes[i]];
    s.to = sizes[i];
    const bool is_steady = s.has_table() || (s.to * s.from.max()).is(s.from * s.to.max());
    s.scale = s.to.is(s.from) ? 1 : is_steady ? static_cast<float>(s.to.max()) / static_cast<float>(s.from.max()) : 0;
    scales.push_back(s.scale);
  }
  const std::string policy = call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == "stretch") return;
  for (const int axis : axes) {
    if (!stretches[axis].has_table()) unsupported("its policy '{}' needs static extents", policy);
    scale_by(stretches[axis], policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales), true);
  }
}

void import_resize(Call& call) {
  if (call.opset() < 11) return upsample(call);
  const Method method{call.choice("mode", {"nearest", "linear", "cubic"}),
                      call.choice("coordinate_transformation_mode",
                                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                   "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
                      call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
                      call.real("cubic_coeff_a", -0.75),
                      call.flag("exclude_outside"),
                      call.flag("antialias"),
                      call.real("extrapolation_value", 0)};
  const std::vector<int> axes =
      call.has("axes") ? call.resolve_axes(call.integers("axes"), call.rank(0)) : axis_range(0, call.rank(0));
  const std::vector<double> scales = call.has_input(2) ? call.input_reals(2) : std::vector<double>{};
  const Extents sizes = call.has_input(3) ? bounded_extents("sizes", call.input_extents(3), 0) : Extents{};
  if (scales.size() + sizes.size() != axes.size() || scales.empty() == sizes.empty()) {
    unsupported("it has {} scales and {} sizes for {} axes", scales.size(), sizes.size(), axes.size());
  }

  std::vector<Stretch> stretches = unchanged(call.shape(0));
  if (!sizes.empty()) size_to(call, stretches, axes, sizes);
  call.ignore({"keep_aspect_ratio_policy"});  // It concerns sizes alone.
  for (std::size_t i = 0; i < scales.size(); ++i) {
    Stretch& s = stretches[axes[i]];
    scale_by(s, scales[i]);
    const bool is_whole = s.scale * static_cast<float>(s.from.max()) == static_cast<float>(s.to.max()) &&
                          (s.to * s.from.max()).is(s.from * s.to.max());
    // The format's tests for these opsets align with the fractional extent, and ONNX Runtime with the whole one.
    if (method.coordinates == "align_corners" && call.opset() < 18 && !is_whole) {
      unsupported("align_corners is ambiguous when a scale ({}) gives a fractional extent; export it with sizes",
                  s.scale);
    }
  }
  if (call.has_input(1)) call.binding(1);
  if (method.coordinates == "tf_crop_and_resize") {
    const std::vector<double> roi = call.input_reals(1);
    if (roi.size() != 2 * axes.size()) unsupported("its roi has {} entries for {} axes", roi.size(), axes.size());
    for (std::size_t i = 0; i < axes.size(); ++i) {
      Stretch& s = stretches[axes[i]];
      s.roi_start = static_cast<float>(roi[i]);
      s.roi_end = static_cast<float>(roi[axes.size() + i]);
      // The specification scales the cropped extent, and runtimes the whole one.
      if (sizes.empty() && s.roi_end - s.roi_start != 1)
        unsupported("tf_crop_and_resize is ambiguous with scales; export it with sizes");
    }
  }
  yield_resized(call, method, stretches);
}

}  // namespace

Operators resize_operators() {
  return {
      {"Resize", 10, import_resize,
       "constant scales and roi; sizes from constants and lengths; antialiasing, cropping, half_pixel_symmetric and "
       "aspect ratios need static extents; before opset 18, align_corners needs scales that give whole extents"},
      {"Upsample", 1, upsample, "constant scales"},
  };
}

}  // namespace weft::onnx
