// Resize and Upsample, as tables of taps, and GridSample. Coordinates are worked out in f32, as ONNX Runtime does, so
// that a nearest neighbour at a tie is the same one.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "dsl/ops/movement.h"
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
  std::int64_t from;
  std::int64_t to;
  float scale = 1;
  float roi_start = 0;
  float roi_end = 1;
};

float source_coordinate(const Method& method, const Stretch& s, std::int64_t position) {
  const auto x = static_cast<float>(position);
  const auto from = static_cast<float>(s.from);
  const auto to = static_cast<float>(s.to);
  const std::string& kind = method.coordinates;
  if (kind == "asymmetric") return x / s.scale;
  if (kind == "tf_half_pixel_for_nn") return (x + 0.5F) / s.scale;
  if (kind == "align_corners") return s.to == 1 ? 0 : x * (from - 1) / (to - 1);
  if (kind == "tf_crop_and_resize") {
    if (s.to == 1) return 0.5F * (s.roi_start + s.roi_end) * (from - 1);
    return s.roi_start * (from - 1) + x * (s.roi_end - s.roi_start) * (from - 1) / (to - 1);
  }
  if (kind == "pytorch_half_pixel" && s.to == 1) return 0;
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
  if (count * static_cast<double>(s.to) > max_taps) unsupported("resizing {} to {} needs too many taps", s.from, s.to);
  ops::Taps taps{axis, static_cast<int>(count)};
  for (std::int64_t i = 0; i < s.to; ++i) {
    const double x = source_coordinate(method, s, i);
    if (method.mode == "nearest") {
      taps.positions.push_back(nearest_position(method, s, x));
      continue;
    }
    for (int k = 0; k < taps.count; ++k) {
      const double position = taps.positions.emplace_back(std::floor(x) - count / 2 + 1 + k);
      const bool is_excluded = method.exclude_outside && (position < 0 || position >= static_cast<double>(s.from));
      taps.weights.push_back(is_excluded ? 0 : filter_weight(method, (position - x) * sharpness));
    }
    const std::span weights = std::span{taps.weights}.last(taps.count);
    const double total = std::reduce(weights.begin(), weights.end());
    for (double& weight : weights) weight = total == 0 ? 0 : weight / total;
  }
  return taps;
}

Tensor resize(Name name, const Tensor& input, const Method& method, const std::vector<Stretch>& stretches) {
  const bool crops = method.coordinates == "tf_crop_and_resize";
  std::vector<ops::Taps> taps;
  for (int axis = 0; axis < input.rank(); ++axis) {
    const Stretch& s = stretches[axis];
    if (s.to != s.from || s.scale != 1 || s.roi_start != 0 || s.roi_end != 1) taps.push_back(taps_of(method, s, axis));
  }
  if (taps.empty() || (!crops && (method.mode == "nearest" || is_float(input.type()))))
    return ops::resample(name, input, taps);

  const Tensor source = method.mode == "nearest" ? input : ops::convert(name + ".float", input, f32);
  const Tensor resampled = ops::resample(name + ".resampled", source, taps);
  return ops::generate(name, resampled.shape(), [&](const std::vector<Expr>& index) {
    Expr inside = true;
    for (const ops::Taps& each : taps) {
      const Stretch& s = stretches[each.axis];
      std::vector<double> is_inside;
      for (std::int64_t i = 0; i < s.to; ++i) {
        const float x = source_coordinate(method, s, i);
        is_inside.push_back(!crops || (x >= 0 && x <= static_cast<float>(s.from - 1)));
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
  const float exact = s.scale * static_cast<float>(s.from);
  const float extent = rounds ? std::round(exact) : std::floor(exact);
  if (!(extent >= 1 && extent <= max_taps)) unsupported("it cannot scale an extent of {} by {}", s.from, scale);
  s.to = static_cast<std::int64_t>(extent);
}

std::vector<Stretch> unchanged(const Shape& shape) {
  std::vector<Stretch> stretches;
  for (const std::int64_t extent : shape) stretches.push_back({extent, extent});
  return stretches;
}

void yield_resized(Call& call, const Method& method, const std::vector<Stretch>& stretches) {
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

void size_to(Call& call, std::vector<Stretch>& stretches, const std::vector<int>& axes, const Shape& sizes) {
  std::vector<float> scales;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    Stretch& s = stretches[axes[i]];
    s.to = sizes[i];
    s.scale = scales.emplace_back(static_cast<float>(s.to) / static_cast<float>(s.from));
  }
  const std::string policy = call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == "stretch") return;
  for (const int axis : axes) {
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
  const Shape sizes = call.has_input(3) ? bounded("sizes", call.input_integers(3), 1) : Shape{};
  if (scales.size() + sizes.size() != axes.size() || scales.empty() == sizes.empty()) {
    unsupported("it has {} scales and {} sizes for {} axes", scales.size(), sizes.size(), axes.size());
  }

  std::vector<Stretch> stretches = unchanged(call.shape(0));
  if (!sizes.empty()) size_to(call, stretches, axes, sizes);
  call.ignore({"keep_aspect_ratio_policy"});  // It concerns sizes alone.
  for (std::size_t i = 0; i < scales.size(); ++i) {
    Stretch& s = stretches[axes[i]];
    scale_by(s, scales[i]);
    // The format's tests for these opsets align with the fractional extent, and ONNX Runtime with the whole one.
    if (method.coordinates == "align_corners" && call.opset() < 18 &&
        s.scale * static_cast<float>(s.from) != static_cast<float>(s.to)) {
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

struct GridMethod {
  bool nearest;
  std::string padding;
  bool align_corners;
};

/// A coordinate in [-1, 1] as a position along `extent`, brought inside it unless the padding is zeros.
Expr grid_position(const GridMethod& method, const Expr& coordinate, std::int64_t extent) {
  const double low = method.align_corners ? 0 : -0.5;
  const double span = static_cast<double>(extent) - 1 - 2 * low;
  Expr offset = (cast(f32, coordinate) + 1) * (span / 2);
  if (method.padding == "reflection" && span > 0) offset = span - abs(fmod(abs(offset), 2 * span) - span);
  return method.padding == "zeros" ? clamp(offset + low, -2, extent + 1) : clamp(offset + low, 0, extent - 1);
}

Tensor grid_sample(Name name, const Tensor& input, const Tensor& grid, const GridMethod& method) {
  const int dimensions = input.rank() - 2;
  Shape shape = grid.shape();
  shape.pop_back();
  shape.insert(shape.begin() + 1, input.shape()[1]);
  return ops::generate(name, shape, [&](const std::vector<Expr>& index) {
    std::vector<Expr> place = index;
    place.erase(place.begin() + 1);
    place.emplace_back();
    Expr total = ops::scalar(f32, 0);
    for (int corner = 0; corner < (method.nearest ? 1 : 1 << dimensions); ++corner) {
      std::vector<Expr> source{index[0], index[1]};
      Expr weight = ops::scalar(f32, 1);
      Expr inside = true;
      for (int d = 0; d < dimensions; ++d) {
        const std::int64_t extent = input.shape()[2 + d];
        place.back() = dimensions - 1 - d;  // A grid lists x first.
        const Expr x = grid_position(method, grid.at(place), extent);
        const Expr tap = method.nearest ? round(x) : floor(x) + (corner >> d & 1);
        if (!method.nearest) weight = weight * (1 - abs(x - tap));
        inside = inside && tap >= 0 && tap < extent;
        source.push_back(clamp(cast(i32, tap), 0, extent - 1));
      }
      total = total + select(inside, weight * cast(f32, input.at(source)), 0);
    }
    return cast(input.type(), total);
  });
}

void import_grid_sample(Call& call) {
  const GridMethod method{call.choice("mode", {"linear", "bilinear", "nearest"}) == "nearest",
                          call.choice("padding_mode", {"zeros", "border", "reflection"}), call.flag("align_corners")};
  const int rank = call.rank(0);
  if (rank < 3 || rank > 5 || call.rank(1) != rank || call.shape(1).back() != rank - 2 ||
      call.shape(1)[0] != call.shape(0)[0]) {
    unsupported("it cannot sample {} at a grid of {}", shape_text(call.shape(0)), shape_text(call.shape(1)));
  }
  call.yield({call.float_input(0), call.input(1)},
             [method](Name name, Tensors in) { return grid_sample(name, in[0], in[1], method); });
}

}  // namespace

Operators resize_operators() {
  return {
      {"Resize", 10, import_resize,
       "constant scales, sizes and roi; before opset 18, align_corners needs scales that give whole extents"},
      {"Upsample", 1, upsample, "constant scales"},
      {"GridSample", 16, import_grid_sample, "floats; not cubic"},
  };
}

}  // namespace weft::onnx
