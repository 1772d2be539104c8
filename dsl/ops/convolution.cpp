// Convolutions and matrix products.

#include <algorithm>

#include "dsl/ops/movement.h"
#include "dsl/ops/support.h"
#include "dsl/ops/window.h"

namespace weft {
namespace {

using ops::refuse;

void require_product(const std::string& name, const Tensor& a, const Tensor& b, const Location& where) {
  if (a.type() == b.type() ? a.type() == boolean : !is_integer(a.type()) || !is_integer(b.type())) {
    refuse(name, fmt::format("cannot multiply {} by {}", to_string(a.type()), to_string(b.type())), where);
  }
}

// One term of a sum of products.
Expr term(const Expr& x, const Expr& weight, std::int64_t zero_point = 0, Type least = i32) {
  if (is_float(x.type())) return x * weight;
  const Type type = bits_of(x.type()) >= 32 ? x.type() : least;
  return (zero_point == 0 ? cast(type, x) : cast(type, x) - zero_point) * cast(type, weight);
}

Type least_sum_type(const Tensor& input) { return input.type() == i16 ? i64 : i32; }

// A filter in any layout.
struct Filter {
  Tensor tensor;
  Shape size;
  std::int64_t channels;  // of one group
  std::int64_t filters;
  std::function<Expr(std::vector<Expr> taps, const Expr& c, const Expr& f)> at;
};

void require_groups(const std::string& name, const Tensor& input, std::int64_t channels, const Filter& filter,
                    std::int64_t groups, const Location& where) {
  require_product(name, input, filter.tensor, where);
  if (groups < 1 || channels % groups != 0 || channels / groups != filter.channels || filter.filters % groups != 0) {
    refuse(name,
           fmt::format("cannot apply a filter of {} in {} group(s) to the {} channels of {}",
                       shape_text(filter.tensor.shape()), groups, channels, shape_text(input.shape())),
           where);
  }
}

void require_ranks(const std::string& name, const Tensor& input, const Tensor& filter, int rank,
                   const Location& where) {
  if (rank < 3 || input.rank() != rank || filter.rank() != rank) {
    refuse(name,
           fmt::format("needs an input and a filter of {} dimensions, not {} and {}", std::max(rank, 3),
                       shape_text(input.shape()), shape_text(filter.shape())),
           where);
  }
}

// The input channel that channel `c` of filter `f`'s group is.
Expr input_channel(const Filter& filter, std::int64_t groups, const Expr& c, const Expr& f) {
  if (groups == 1) return c;
  const Expr group = filter.filters == groups ? f : f / (filter.filters / groups);
  return filter.channels == 1 ? group : group * filter.channels + c;
}

template <typename T>
std::vector<T> with_channel(std::vector<T> list, const T& channel, bool channels_first, int first = 1) {
  list.insert(channels_first ? list.begin() + first : list.end(), channel);
  return list;
}

Tensor slide(const std::string& name, const Tensor& input, const Filter& filter, bool channels_first, bool depthwise,
             const ops::ConvolutionOptions& options, const Location& where) {
  const std::size_t dimensions = filter.size.size();
  const int first_axis = channels_first ? 2 : 1;
  require_groups(name, input, channels_first ? input.shape()[1] : input.shape().back(), filter, options.groups, where);
  const Window w = ops::complete(name, options.window, dimensions, where);

  Padding padding{Shape(input.rank()), Shape(input.rank()), static_cast<double>(options.zero_point)};
  std::ranges::copy(w.before, padding.before.begin() + first_axis);
  std::ranges::copy(w.after, padding.after.begin() + first_axis);
  const Tensor padded = ops::pad_if_needed(name + ".padded", input, padding, where);

  std::vector<Axis> axes{{"n", input.shape()[0]}};
  std::vector<Axis> taps;
  std::vector<Expr> index{axes[0]};
  for (std::size_t d = 0; d < dimensions; ++d) {
    const std::int64_t slack = padded.shape()[first_axis + d] - ((filter.size[d] - 1) * w.dilation[d] + 1);
    if (slack < 0) {
      refuse(
          name,
          fmt::format("has a window of {} that does not fit {}", shape_text(filter.size), shape_text(padded.shape())),
          where);
    }
    axes.emplace_back(ops::spatial_name(d, dimensions), slack / w.stride[d] + 1);
    taps.emplace_back("k" + axes.back().name(), filter.size[d]);
    index.push_back(axes.back() * w.stride[d] + taps.back() * w.dilation[d]);
  }
  const Axis f{depthwise ? "c" : "f", filter.filters};
  const Axis c{"c", filter.channels};
  const Expr channel = depthwise ? Expr(0) : c;
  const Expr x = padded.at(with_channel(index, input_channel(filter, options.groups, channel, f), channels_first));
  const Expr weight = filter.at({taps.begin(), taps.end()}, channel, f);
  const Expr total = sum(depthwise ? taps : with_channel(taps, c, channels_first, 0),
                         term(x, weight, options.zero_point, least_sum_type(input)));
  const Tensor sums =
      compute(options.epilogue ? name + ".sum" : name, with_channel(axes, f, channels_first), total, where);
  return options.epilogue ? options.epilogue(name, sums) : sums;
}

// The filter that is stored as (size..., c, f).
Filter channels_last_filter(const Tensor& filter) {
  const Shape& shape = filter.shape();
  const auto at = [filter](std::vector<Expr> index, const Expr& c, const Expr& f) {
    index.insert(index.end(), {c, f});
    return filter.at(index);
  };
  return {filter, {shape.begin(), shape.end() - 2}, shape.end()[-2], shape.back(), at};
}

// One dimension of a transposed convolution. Before it is cropped, output `row * stride + phase` sums `taps` inputs,
// `step` apart, which end at input `row`.
struct Phases {
  std::int64_t size, stride, dilation;
  std::int64_t taps, step;
  std::int64_t extent;  // of the output
  std::int64_t first_row, rows;
  std::int64_t crop;  // of the first row
};

Phases phases_of(const std::string& name, std::int64_t input, std::int64_t size, const Window& w, std::size_t d,
                 const Location& where) {
  Phases p{size, w.stride[d], w.dilation[d]};
  const std::int64_t span = (size - 1) * p.dilation + 1;
  p.taps = p.stride == 1 ? size : ceil_div(span, p.stride);
  p.step = p.stride == 1 ? p.dilation : 1;
  p.extent = (input - 1) * p.stride + span - w.before[d] - w.after[d];
  if (p.extent < 1 || p.extent > INT32_MAX)
    refuse(name, fmt::format("would have an output extent of {}", p.extent), where);
  p.first_row = floor_div(w.before[d], p.stride);
  p.crop = w.before[d] - p.first_row * p.stride;
  p.rows = ceil_div(p.crop + p.extent, p.stride);
  return p;
}

// The stage (taps..., c, phases..., f), with zero where a phase has fewer taps than the others.
Tensor filter_by_phase(const std::string& name, const Filter& filter, const std::vector<Phases>& phases) {
  Shape shape;
  for (const Phases& p : phases) shape.push_back(p.taps);
  shape.push_back(filter.channels);
  for (const Phases& p : phases) shape.push_back(p.stride);
  shape.push_back(filter.filters);
  return ops::generate(name, shape, [&](const std::vector<Expr>& index) {
    std::vector<Expr> taps;
    Expr exists = true;
    for (std::size_t d = 0; d < phases.size(); ++d) {
      const Phases& p = phases[d];
      const Expr offset = (p.taps - 1 - index[d]) * (p.step * p.stride) + index[phases.size() + 1 + d];
      taps.push_back(offset / p.dilation);
      exists = exists && offset % p.dilation == 0 && taps.back() < p.size;
    }
    return select(exists, filter.at(taps, index[phases.size()], index.back()), 0);
  });
}

}  // namespace

Tensor ops::convolve(const std::string& name, const Tensor& input, const Tensor& filter,
                     const ConvolutionOptions& options, const Location& where) {
  require_ranks(name, input, filter, input.rank(), where);
  const Filter view = channels_last_filter(filter);
  return slide(name, input, view, false, options.groups > 1 && view.channels == 1, options, where);
}

Tensor ops::convolve_transposed(const std::string& name, const Tensor& input, const Tensor& filter,
                                const ConvolutionOptions& options, const Location& where) {
  require_ranks(name, input, filter, input.rank(), where);
  const std::int64_t groups = options.groups;
  const Filter stored = channels_last_filter(filter);
  if (groups < 1 || stored.channels % groups != 0) {
    refuse(name, fmt::format("cannot split {} channels into {} groups", stored.channels, groups), where);
  }
  Filter view{filter, stored.size, stored.channels / groups, stored.filters * groups};
  view.at = [&](const std::vector<Expr>& taps, const Expr& c, const Expr& f) {
    return stored.at(taps, input_channel(view, groups, c, f), f % stored.filters);
  };
  require_groups(name, input, input.shape().back(), view, groups, where);
  const std::size_t dimensions = view.size.size();
  const Window w = complete(name, options.window, dimensions, where);

  const Axis n{"n", input.shape()[0]}, c{"c", view.channels}, f{"f", view.filters};
  Padding padding{Shape(input.rank()), Shape(input.rank()), static_cast<double>(options.zero_point)};
  std::vector<Phases> phases;
  std::vector<Axis> axes{n}, reduced;
  std::vector<Expr> index{n}, phase_index;
  Shape whole{n.extent()}, cropped{n.extent()}, crop{0};
  for (std::size_t d = 0; d < dimensions; ++d) {
    const Phases p = phases.emplace_back(phases_of(name, input.shape()[1 + d], view.size[d], w, d, where));
    padding.before[1 + d] = (p.taps - 1) * p.step - p.first_row;
    padding.after[1 + d] = p.first_row + p.rows - input.shape()[1 + d];
    const std::string letter = spatial_name(d, dimensions);
    const Axis row{letter, p.rows}, phase{"p" + letter, p.stride}, tap{"k" + letter, p.taps};
    axes.insert(axes.end(), {row, phase});
    reduced.push_back(tap);
    index.push_back(row + tap * p.step);
    phase_index.emplace_back(phase);
    whole.push_back(p.rows * p.stride);
    cropped.push_back(p.extent);
    crop.push_back(p.crop);
  }
  axes.push_back(f);
  reduced.push_back(c);
  index.push_back(input_channel(view, groups, c, f));
  whole.push_back(f.extent());
  cropped.push_back(f.extent());
  crop.push_back(0);

  std::vector<Expr> filter_index(reduced.begin(), reduced.end());
  filter_index.insert(filter_index.end(), phase_index.begin(), phase_index.end());
  filter_index.emplace_back(f);
  const Expr x = pad_if_needed(name + ".padded", input, padding, where).at(index);
  const Expr weight = filter_by_phase(name + ".filter", view, phases).at(filter_index);
  Tensor result =
      compute(name + ".phases", axes, sum(reduced, term(x, weight, options.zero_point, least_sum_type(input))), where);
  if (options.epilogue) result = options.epilogue(name + ".finished", result);
  if (whole == cropped) return reshape(name, result, whole, where);
  return slice(name, reshape(name + ".whole", result, whole, where), crop, cropped);
}

Tensor conv2d_nhwc(const std::string& name, const Tensor& input, const Tensor& filter, const Window& window,
                   std::int64_t groups, Location where) {
  require_ranks(name, input, filter, 4, where);
  return slide(name, input, channels_last_filter(filter), false, false, {window, groups}, where);
}

Tensor conv2d_nchw(const std::string& name, const Tensor& input, const Tensor& filter, const Window& window,
                   std::int64_t groups, Location where) {
  require_ranks(name, input, filter, 4, where);
  const Shape& s = filter.shape();
  const auto at = [&](const std::vector<Expr>& k, const Expr& c, const Expr& f) { return filter(f, c, k[0], k[1]); };
  return slide(name, input, {filter, {s[2], s[3]}, s[1], s[0], at}, true, false, {window, groups}, where);
}

Tensor depthwise_conv2d_nhwc(const std::string& name, const Tensor& input, const Tensor& filter, const Window& window,
                             Location where) {
  require_ranks(name, input, filter, 4, where);
  const Shape& s = filter.shape();
  const auto at = [&](const std::vector<Expr>& k, const Expr&, const Expr& f) {
    return filter(k[0], k[1], f / s[3], f % s[3]);
  };
  return slide(name, input, {filter, {s[0], s[1]}, 1, s[2] * s[3], at}, false, true, {window, s[2]}, where);
}

Tensor depthwise_conv2d_nchw(const std::string& name, const Tensor& input, const Tensor& filter, const Window& window,
                             Location where) {
  require_ranks(name, input, filter, 4, where);
  const Shape& s = filter.shape();
  const auto at = [&](const std::vector<Expr>& k, const Expr&, const Expr& f) {
    return filter(f / s[1], f % s[1], k[0], k[1]);
  };
  return slide(name, input, {filter, {s[2], s[3]}, 1, s[0] * s[1], at}, true, true, {window, s[0]}, where);
}

Tensor conv2d_transpose_nhwc(const std::string& name, const Tensor& input, const Tensor& filter, const Window& window,
                             const Epilogue& epilogue, Location where) {
  require_ranks(name, input, filter, 4, where);
  return ops::convolve_transposed(name, input, filter, {.window = window, .epilogue = epilogue}, where);
}

Tensor matmul(const std::string& name, const Tensor& a, const Tensor& b, Location where) {
  require_product(name, a, b, where);
  if (a.rank() < 2 || b.rank() < 2 || a.shape().back() != b.shape().end()[-2]) {
    refuse(name, fmt::format("cannot multiply {} by {}", shape_text(a.shape()), shape_text(b.shape())), where);
  }
  const auto batch_of = [](const Tensor& t) { return Shape(t.shape().begin(), t.shape().end() - 2); };
  std::vector<Axis> axes;
  for (std::int64_t extent : ops::broadcast_shape(name, {batch_of(a), batch_of(b)}, where)) {
    axes.emplace_back(fmt::format("b{}", axes.size()), extent);
  }
  const auto element = [&](const Tensor& t, const Axis& row, const Axis& column) {
    std::vector<Expr> index;
    for (int i = 0; i < t.rank() - 2; ++i) {
      const Axis& axis = axes[axes.size() - (t.rank() - 2) + i];
      index.push_back(t.shape()[i] == axis.extent() ? Expr(axis) : 0);
    }
    index.insert(index.end(), {row, column});
    return t.at(index);
  };
  const Axis m{"m", a.shape().end()[-2]}, n{"n", b.shape().back()}, k{"k", a.shape().back()};
  const Expr total = sum({k}, term(element(a, m, k), element(b, k, n)));
  axes.insert(axes.end(), {m, n});
  return compute(name, axes, total, where);
}

Tensor dense(const std::string& name, const Tensor& input, const Tensor& weights, Location where) {
  require_product(name, input, weights, where);
  if (input.rank() < 1 || weights.rank() != 2 || input.shape().back() != weights.shape()[1]) {
    refuse(name,
           fmt::format("cannot apply weights of {} to {}", shape_text(weights.shape()), shape_text(input.shape())),
           where);
  }
  std::vector<Axis> axes;
  for (int i = 0; i + 1 < input.rank(); ++i)
    axes.emplace_back(input.rank() == 2 ? "m" : fmt::format("m{}", i), input.shape()[i]);
  const Axis n{"n", weights.shape()[0]}, k{"k", weights.shape()[1]};
  std::vector<Expr> index(axes.begin(), axes.end());
  index.emplace_back(k);
  axes.push_back(n);
  return compute(name, axes, sum({k}, term(input.at(index), weights(n, k))), where);
}

}  // namespace weft
