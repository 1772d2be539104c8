// Convolutions, and their transposes.

#include <algorithm>

#include "dsl/ops/movement.h"
#include "dsl/ops/product.h"
#include "dsl/ops/support.h"
#include "dsl/ops/window.h"

namespace weft {
namespace {

using ops::extents_text;
using ops::refuse;
using ops::require_product;
using ops::term;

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
                       shape_text(filter.tensor.shape()), groups, channels, extents_text(input.extents())),
           where);
  }
}

void require_ranks(const std::string& name, const Tensor& input, const Tensor& filter, int rank,
                   const Location& where) {
  if (rank < 3 || input.rank() != rank || filter.rank() != rank) {
    refuse(name,
           fmt::format("needs an input and a filter of {} dimensions, not {} and {}", std::max(rank, 3),
                       extents_text(input.extents()), extents_text(filter.extents())),
           where);
  }
  ops::static_shape(name, filter, where);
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
  require_groups(name, input, ops::static_extent(name, input, channels_first ? 1 : input.rank() - 1, where), filter,
                 options.groups, where);
  const Window w = ops::complete(name, options.window, dimensions, where);

  ops::Margins padding{Extents(input.rank()), Extents(input.rank()), static_cast<double>(options.zero_point)};
  std::vector<ops::Coverage> coverage;
  for (std::size_t d = 0; d < dimensions; ++d) {
    coverage.push_back(ops::cover(w, d, input.extents()[first_axis + d], filter.size[d]));
    padding.before[first_axis + d] = coverage[d].before;
    padding.after[first_axis + d] = coverage[d].after;
  }
  const Tensor padded = ops::pad_if_needed(name + ".padded", input, padding, where);

  std::vector<Axis> axes{{"n", input.extents()[0]}};
  std::vector<Axis> taps;
  std::vector<Expr> index{axes[0]};
  for (std::size_t d = 0; d < dimensions; ++d) {
    if (coverage[d].windows.is(0) && !input.extents()[first_axis + d].is(0)) {
      refuse(name,
             fmt::format("has a window of {} that does not fit {}", shape_text(filter.size),
                         extents_text(padded.extents())),
             where);
    }
    axes.emplace_back(ops::spatial_name(d, dimensions), coverage[d].windows);
    taps.emplace_back("k" + axes.back().name(), filter.size[d]);
    index.push_back(axes.back() * w.stride[d] + taps.back() * w.dilation[d]);
  }
  const Axis f{depthwise ? "c" : "f", filter.filters};
  const Axis c{"c", filter.channels};
  const Expr channel = depthwise ? Expr(0) : c;
  const Expr x = padded.at(with_channel(index, input_channel(filter, options.groups, channel, f), channels_first));
  const Expr weight = filter.at({taps.begin(), taps.end()}, channel, f);
  const Expr total = sum(depthwise ? taps : with_channel(taps, c, channels_first, 0),
                         term(x, weight, options.zero_point, least_sum_type(input), options.filter_zero_point));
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

// Some stride phases of one dimension of a transposed convolution. Before any padding is cropped, output
// `row * stride + phase` sums `taps` inputs, `step` apart, which end at input `row`.
struct Phases {
  std::int64_t first_phase, phases;
  std::int64_t first_row;
  Extent rows;
  std::int64_t taps;
};

// One dimension of a transposed convolution.
struct Spread {
  std::int64_t size, stride, dilation, before;
  Extent extent;  // of the output

  std::int64_t span() const { return (size - 1) * dilation + 1; }
  std::int64_t step() const { return stride == 1 ? dilation : 1; }
  std::int64_t taps(std::int64_t phase) const {
    return stride == 1 ? size : std::max<std::int64_t>(ceil_div(span() - phase, stride), 1);
  }

  // All phases at once. Each has the taps of the longest, and the rows start before the output does.
  Phases together() const {
    return {0, stride, floor_div(before, stride), ir::ceil_quotient(floor_mod(before, stride) + extent, stride),
            taps(0)};
  }
  // Only the phase of output `position`, which is below the stride.
  Phases alone(std::int64_t position) const {
    const std::int64_t phase = floor_mod(before + position, stride);
    return {phase, 1, floor_div(before + position, stride), ir::ceil_quotient(extent, stride), taps(phase)};
  }
};

// A transposed convolution, as ordinary ones with the axes (n, row, phase, row, phase, ..., f).
struct PhasedConvolution {
  const Tensor& input;
  const Filter& filter;
  const ops::ConvolutionOptions& options;
  const Location& where;
  std::vector<Spread> spreads;

  // One sum for each phase multiplies no zeros, but takes a launch each.
  bool is_worth_splitting() const {
    constexpr double products_for_a_launch = 1e7;
    constexpr double most_launches = 16;
    double launches = 1;
    double together = static_cast<double>(input.shape()[0] * filter.channels) * static_cast<double>(filter.filters);
    double apart = together;
    for (const Spread& s : spreads) {
      launches *= static_cast<double>(s.stride);
      if (launches > most_launches) return false;
      double taps = 0;
      for (std::int64_t phase = 0; phase < s.stride; ++phase) taps += static_cast<double>(s.taps(phase));
      together *= static_cast<double>(s.together().rows.max() * s.stride) * static_cast<double>(s.taps(0));
      apart *= static_cast<double>(s.alone(0).rows.max()) * taps;
    }
    return launches > 1 && together > 1.2 * apart && together - apart > products_for_a_launch * (launches - 1);
  }

  // The stage (taps..., c, phases..., f), with zero where a phase has fewer taps than the others.
  Tensor filter_by_phase(const std::string& name, const std::vector<Phases>& chosen) const {
    Shape shape;
    for (const Phases& p : chosen) shape.push_back(p.taps);
    shape.push_back(filter.channels);
    for (const Phases& p : chosen) shape.push_back(p.phases);
    shape.push_back(filter.filters);
    return ops::generate(name, shape, [&](const std::vector<Expr>& index) {
      std::vector<Expr> taps;
      Expr exists = true;
      for (std::size_t d = 0; d < chosen.size(); ++d) {
        const Spread& s = spreads[d];
        const Expr phase = index[chosen.size() + 1 + d] + chosen[d].first_phase;
        const Expr offset = (chosen[d].taps - 1 - index[d]) * (s.step() * s.stride) + phase;
        taps.push_back(offset / s.dilation);
        exists = exists && offset % s.dilation == 0 && taps.back() < s.size;
      }
      return select(exists, filter.at(taps, index[chosen.size()], index.back()), 0);
    });
  }

  Tensor sum_phases(const std::string& name, const std::vector<Phases>& chosen) const {
    const Axis n{"n", input.extents()[0]}, c{"c", filter.channels}, f{"f", filter.filters};
    ops::Margins padding{Extents(input.rank()), Extents(input.rank()), static_cast<double>(options.zero_point)};
    std::vector<Axis> axes{n}, reduced;
    std::vector<Expr> index{n}, phase_index;
    for (std::size_t d = 0; d < chosen.size(); ++d) {
      const Phases& p = chosen[d];
      padding.before[1 + d] = (p.taps - 1) * spreads[d].step() - p.first_row;
      padding.after[1 + d] = p.first_row + p.rows - input.extents()[1 + d];
      const std::string letter = ops::spatial_name(d, chosen.size());
      const Axis row{letter, p.rows}, phase{"p" + letter, p.phases}, tap{"k" + letter, p.taps};
      axes.insert(axes.end(), {row, phase});
      reduced.push_back(tap);
      index.push_back(row + tap * spreads[d].step());
      phase_index.emplace_back(phase);
    }
    axes.push_back(f);
    reduced.push_back(c);
    index.push_back(input_channel(filter, options.groups, c, f));
    std::vector<Expr> filter_index(reduced.begin(), reduced.end());
    filter_index.insert(filter_index.end(), phase_index.begin(), phase_index.end());
    filter_index.emplace_back(f);

    const Expr x = ops::pad_if_needed(name + ".padded", input, padding, where).at(index);
    const Expr weight = filter_by_phase(name + ".filter", chosen).at(filter_index);
    const Tensor sums = compute(name + ".phases", axes,
                                sum(reduced, term(x, weight, options.zero_point, least_sum_type(input))), where);
    return options.epilogue ? options.epilogue(name + ".finished", sums) : sums;
  }

  // The concatenation of a sum for each phase of each dimension after those `chosen`.
  Tensor sum_each_phase(const std::string& name, std::vector<Phases> chosen) const {
    const std::size_t d = chosen.size();
    if (d == spreads.size()) return sum_phases(name, chosen);
    chosen.emplace_back();
    std::vector<Tensor> parts;
    for (std::int64_t position = 0; position < spreads[d].stride; ++position) {
      chosen[d] = spreads[d].alone(position);
      parts.push_back(sum_each_phase(fmt::format("{}.{}", name, position), chosen));
    }
    return parts.size() == 1 ? parts[0] : concat(name + ".joined", parts, static_cast<int>(2 + 2 * d), where);
  }

  Tensor define(const std::string& name) const {
    const bool split = is_worth_splitting();
    std::vector<Phases> all;
    Extents whole{input.extents()[0]}, cropped = whole, crop{0};
    for (const Spread& s : spreads) {
      all.push_back(s.together());
      whole.push_back((split ? s.alone(0) : s.together()).rows * s.stride);
      cropped.push_back(s.extent);
      crop.push_back(split ? 0 : floor_mod(s.before, s.stride));
    }
    whole.push_back(filter.filters);
    cropped.push_back(filter.filters);
    crop.push_back(0);
    const Tensor phases = split ? sum_each_phase(name, {}) : sum_phases(name, all);
    if (whole == cropped) return reshape(name, phases, whole, where);
    return ops::slice(name, reshape(name + ".whole", phases, whole, where), crop, cropped);
  }
};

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
  require_groups(name, input, static_extent(name, input, input.rank() - 1, where), view, groups, where);
  const Window w = complete(name, options.window, view.size.size(), where);
  PhasedConvolution convolution{input, view, options, where};
  for (std::size_t d = 0; d < view.size.size(); ++d) {
    Spread& s = convolution.spreads.emplace_back(Spread{view.size[d], w.stride[d], w.dilation[d], w.before[d]});
    const Extent& extent = input.extents()[1 + d];
    if (w.same == SamePadding::none) {
      s.extent = (extent - 1) * s.stride + s.span() - w.before[d] - w.after[d];
    } else {
      s.before = (std::max<std::int64_t>(s.span() - s.stride, 0) + (w.same == SamePadding::extra_before ? 1 : 0)) / 2;
      s.extent = extent * s.stride;
    }
    if ((s.extent.max() < 1 && !extent.is(0)) || s.extent.max() > INT32_MAX)
      refuse(name, fmt::format("would have an output extent of {}", to_string(s.extent)), where);
    s.extent = max(s.extent, 0);
  }
  return convolution.define(name);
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

}  // namespace weft
