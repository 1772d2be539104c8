// The geometry of windows, and pooling.

#include "dsl/ops/window.h"

#include <algorithm>
#include <cmath>

#include "dsl/ops/reduction.h"
#include "dsl/ops/support.h"

namespace weft {
namespace ops {
namespace {

// A pool's windows along one dimension.
struct Sweep {
  std::int64_t size, stride, dilation;
  Extent extent, before, after;
  Extent windows;
  Extent overhang;  // of the last window, past the padding
};

std::vector<Sweep> sweeps_of(const std::string& name, const Tensor& input, const Pool& pool, const Location& where) {
  if (pool.first_axis + std::ssize(pool.size) > input.rank()) {
    refuse(name, fmt::format("cannot pool {} over {} dimensions", extents_text(input.extents()), pool.size.size()),
           where);
  }
  const Window w = complete(name, pool.window, pool.size.size(), where);
  std::vector<Sweep> sweeps;
  for (std::size_t d = 0; d < pool.size.size(); ++d) {
    if (pool.size[d] < 1 || pool.size[d] > INT32_MAX) refuse(name, "has a window of " + shape_text(pool.size), where);
    const Extent& extent = input.extents()[pool.first_axis + d];
    const auto [before, after, slack, windows] = cover(w, d, extent, pool.size[d]);
    Sweep s{pool.size[d], w.stride[d], w.dilation[d], extent, before, after, windows, 0};
    if (pool.ceil_mode && w.same == SamePadding::none) {
      const Extent most = ir::ceil_quotient(slack, s.stride) + 1;
      const Extent starting_inside = ir::ceil_quotient(extent + before, s.stride);
      s.windows = max(max(most - 1, min(most, starting_inside)), 0);
      s.overhang = max((s.windows - 1) * s.stride - slack, 0);
    }
    if (s.windows.is(0) && !extent.is(0)) {
      refuse(
          name,
          fmt::format("has a window of {} that does not fit {}", shape_text(pool.size), extents_text(input.extents())),
          where);
    }
    sweeps.push_back(s);
  }
  return sweeps;
}

// The stage `name` that reduces each window of `input`, padded in the stage `padded_name`.
Tensor reduce_windows(const std::string& name, const std::string& padded_name, const Tensor& input, int first_axis,
                      const std::vector<Sweep>& sweeps, double padding_value,
                      const std::function<Expr(const std::vector<Axis>&, const Expr&)>& reducer,
                      const Location& where) {
  Margins padding{Extents(input.rank()), Extents(input.rank()), padding_value};
  Extents shape = input.extents();
  std::vector<Axis> taps;
  for (std::size_t d = 0; d < sweeps.size(); ++d) {
    padding.before[first_axis + d] = sweeps[d].before;
    padding.after[first_axis + d] = sweeps[d].after + sweeps[d].overhang;
    shape[first_axis + d] = sweeps[d].windows;
    taps.emplace_back("k" + spatial_name(d, sweeps.size()), sweeps[d].size);
  }
  const Tensor padded = pad_if_needed(padded_name, input, padding, where);
  const auto element = [&](std::vector<Expr> index) {
    for (std::size_t d = 0; d < sweeps.size(); ++d) {
      index[first_axis + d] = index[first_axis + d] * sweeps[d].stride + taps[d] * sweeps[d].dilation;
    }
    return reducer(taps, padded.at(index));
  };
  return generate(name, shape, element, where);
}

// How many taps of the window at `position` fall on what a mean counts.
Expr counted_taps(const Sweep& s, const Expr& position, bool count_padding) {
  const Extent begin = count_padding ? 0 : s.before;
  const Extent end = s.before + s.extent + (count_padding ? s.after : 0);
  const Extent reach = (s.windows - 1) * s.stride + (s.size - 1) * s.dilation + 1;
  if (begin.is(0) && ir::always_at_most(reach, end)) return scalar(i32, static_cast<double>(s.size));
  const Expr start = position * s.stride;
  return min((end - 1 - start) / s.dilation, s.size - 1) - max((begin + s.dilation - 1 - start) / s.dilation, 0) + 1;
}

void require_image(const std::string& name, const Tensor& input, const Shape& size, const Location& where) {
  if (input.rank() != 4 || size.size() != 2) {
    refuse(name,
           fmt::format("takes an NHWC image and a 2-D window, not {} and {}", extents_text(input.extents()),
                       shape_text(size)),
           where);
  }
}

}  // namespace

std::string spatial_name(std::size_t dimension, std::size_t dimensions) {
  return dimensions <= 3 ? std::string(1, "zyx"[3 - dimensions + dimension]) : fmt::format("s{}", dimension);
}

Tensor pad_if_needed(const std::string& name, const Tensor& input, const Margins& padding, const Location& where) {
  const Extents none(input.rank());
  return padding.before == none && padding.after == none ? input : pad_by(name, input, padding, where);
}

Window complete(const std::string& name, Window window, std::size_t dimensions, const Location& where) {
  const auto fill = [&](const char* what, Shape& list, std::int64_t absent, std::int64_t least) {
    if (list.size() <= 1) list = Shape(dimensions, list.empty() ? absent : list[0]);
    if (list.size() != dimensions) {
      refuse(name, fmt::format("has a {} of {} entries for {} spatial dimensions", what, list.size(), dimensions),
             where);
    }
    for (std::int64_t value : list) {
      if (value < least || value > INT32_MAX) refuse(name, fmt::format("has a {} of {}", what, value), where);
    }
  };
  fill("stride", window.stride, 1, 1);
  fill("dilation", window.dilation, 1, 1);
  fill("padding", window.before, 0, -INT32_MAX);
  fill("padding", window.after, 0, -INT32_MAX);
  return window;
}

Coverage cover(const Window& window, std::size_t d, const Extent& extent, std::int64_t size) {
  const std::int64_t stride = window.stride[d], span = (size - 1) * window.dilation[d] + 1;
  if (window.same == SamePadding::none) {
    const Extent slack = extent + window.before[d] + window.after[d] - span;
    return {window.before[d], window.after[d], slack, max(slack / stride + 1, 0)};
  }
  const Extent windows = ir::ceil_quotient(extent, stride);
  const Extent total = max((windows - 1) * stride + span - extent, 0);
  const Extent before = (total + (window.same == SamePadding::extra_before ? 1 : 0)) / 2;
  return {before, total - before, extent + total - span, windows};
}

Window same_padding(const std::string& name, const Window& window, const Extents& image, const Shape& size,
                    bool extra_before) {
  if (image.size() != size.size()) {
    refuse(name, fmt::format("has a window of {} for an image of {}", shape_text(size), extents_text(image)));
  }
  Window w = complete(name, window, size.size());
  w.same = extra_before ? SamePadding::extra_before : SamePadding::extra_after;
  for (std::size_t d = 0; d < size.size(); ++d) {
    if (size[d] < 1 || size[d] > INT32_MAX) refuse(name, "has a window of " + shape_text(size));
    if (!image.is_static()) continue;
    const Coverage coverage = cover(w, d, image[d], size[d]);
    w.before[d] = coverage.before.max();
    w.after[d] = coverage.after.max();
  }
  if (image.is_static()) w.same = SamePadding::none;
  return w;
}

Tensor max_pool(const std::string& name, const Tensor& input, const Pool& pool, const Location& where) {
  return reduce_windows(
      name, name + ".padded", input, pool.first_axis, sweeps_of(name, input, pool, where), -INFINITY,
      [&](const std::vector<Axis>& taps, const Expr& x) {
        return pool.keeps_nan ? maximum_over(taps, x) : max_over(taps, x);
      },
      where);
}

Tensor sum_pool(const std::string& name, const Tensor& input, const Pool& pool,
                const std::function<Expr(const Expr& sum, const Expr& count)>& finish, const Location& where) {
  const std::vector<Sweep> sweeps = sweeps_of(name, input, pool, where);
  const auto add_up = [](const std::vector<Axis>& taps, const Expr& x) { return sum(taps, widen(x)); };
  const Tensor sums = reduce_windows(name + ".sum", name + ".padded", input, pool.first_axis, sweeps, 0, add_up, where);
  const auto element = [&](const std::vector<Expr>& index) {
    Expr count = scalar(i32, 1);
    for (std::size_t d = 0; d < sweeps.size(); ++d) {
      count = count * counted_taps(sweeps[d], index[pool.first_axis + d], pool.count_padding);
    }
    return finish(sums.at(index), count);
  };
  return generate(name, sums.extents(), element, where);
}

Tensor average_pool(const std::string& name, const Tensor& input, const Pool& pool, const Location& where) {
  if (!is_float(input.type())) refuse(name, "takes floats, not " + to_string(input.type()), where);
  const auto divide = [&](const Expr& sum, const Expr& count) { return cast(input.type(), sum / cast(f32, count)); };
  return sum_pool(name, input, pool, divide, where);
}

}  // namespace ops

Tensor max_pool2d_nhwc(const std::string& name, const Tensor& input, const Shape& size, const Window& window,
                       Location where) {
  ops::require_image(name, input, size, where);
  return ops::max_pool(name, input, {size, window}, where);
}

Tensor average_pool2d_nhwc(const std::string& name, const Tensor& input, const Shape& size, const Window& window,
                           Location where) {
  ops::require_image(name, input, size, where);
  return ops::average_pool(name, input, {size, window}, where);
}

}  // namespace weft
