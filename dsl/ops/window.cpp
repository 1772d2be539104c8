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
  std::int64_t extent, size, stride, dilation, before, after;
  std::int64_t windows;
  std::int64_t overhang;  // of the last window, past the padding
};

std::vector<Sweep> sweeps_of(const std::string& name, const Tensor& input, const Pool& pool, const Location& where) {
  if (pool.first_axis + std::ssize(pool.size) > input.rank()) {
    refuse(name, fmt::format("cannot pool {} over {} dimensions", shape_text(input.shape()), pool.size.size()), where);
  }
  const Window w = complete(name, pool.window, pool.size.size(), where);
  std::vector<Sweep> sweeps;
  for (std::size_t d = 0; d < pool.size.size(); ++d) {
    Sweep s{input.shape()[pool.first_axis + d], pool.size[d], w.stride[d], w.dilation[d], w.before[d], w.after[d]};
    if (s.size < 1 || s.size > INT32_MAX) refuse(name, "has a window of " + shape_text(pool.size), where);
    const std::int64_t slack = s.extent + s.before + s.after - ((s.size - 1) * s.dilation + 1);
    s.windows = (pool.ceil_mode ? ceil_div(slack, s.stride) : floor_div(slack, s.stride)) + 1;
    if (pool.ceil_mode && (s.windows - 1) * s.stride >= s.extent + s.before) --s.windows;
    if (s.windows < 1) {
      refuse(name,
             fmt::format("has a window of {} that does not fit {}", shape_text(pool.size), shape_text(input.shape())),
             where);
    }
    s.overhang = std::max<std::int64_t>((s.windows - 1) * s.stride - slack, 0);
    sweeps.push_back(s);
  }
  return sweeps;
}

// The stage `name` that reduces each window of `input`, padded in the stage `padded_name`.
Tensor reduce_windows(const std::string& name, const std::string& padded_name, const Tensor& input, int first_axis,
                      const std::vector<Sweep>& sweeps, double padding_value,
                      const std::function<Expr(const std::vector<Axis>&, const Expr&)>& reducer,
                      const Location& where) {
  Padding padding{Shape(input.rank()), Shape(input.rank()), padding_value};
  Shape shape = input.shape();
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
  const std::int64_t begin = count_padding ? 0 : s.before;
  const std::int64_t end = s.before + s.extent + (count_padding ? s.after : 0);
  const std::int64_t reach = (s.windows - 1) * s.stride + (s.size - 1) * s.dilation + 1;
  if (begin == 0 && end >= reach) return scalar(i32, static_cast<double>(s.size));
  const Expr start = position * s.stride;
  return min((end - 1 - start) / s.dilation, s.size - 1) - max((begin + s.dilation - 1 - start) / s.dilation, 0) + 1;
}

void require_image(const std::string& name, const Tensor& input, const Shape& size, const Location& where) {
  if (input.rank() != 4 || size.size() != 2) {
    refuse(
        name,
        fmt::format("takes an NHWC image and a 2-D window, not {} and {}", shape_text(input.shape()), shape_text(size)),
        where);
  }
}

}  // namespace

std::string spatial_name(std::size_t dimension, std::size_t dimensions) {
  return dimensions <= 3 ? std::string(1, "zyx"[3 - dimensions + dimension]) : fmt::format("s{}", dimension);
}

Tensor pad_if_needed(const std::string& name, const Tensor& input, const Padding& padding, const Location& where) {
  const Shape none(input.rank());
  return padding.before == none && padding.after == none ? input : pad(name, input, padding, where);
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

Window same_padding(const std::string& name, const Window& window, const Shape& image, const Shape& size,
                    bool extra_before) {
  if (image.size() != size.size()) {
    refuse(name, fmt::format("has a window of {} for an image of {}", shape_text(size), shape_text(image)));
  }
  Window w = complete(name, window, size.size());
  for (std::size_t d = 0; d < size.size(); ++d) {
    if (size[d] < 1 || size[d] > INT32_MAX) refuse(name, "has a window of " + shape_text(size));
    const std::int64_t reach = (ceil_div(image[d], w.stride[d]) - 1) * w.stride[d] + (size[d] - 1) * w.dilation[d] + 1;
    const std::int64_t total = std::max<std::int64_t>(reach - image[d], 0);
    w.before[d] = (total + extra_before) / 2;
    w.after[d] = total - w.before[d];
  }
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
  return generate(name, sums.shape(), element, where);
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
