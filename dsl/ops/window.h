#pragma once

// Convolution and pooling over any number of spatial dimensions.

#include "dsl/ops/movement.h"
#include "weft/ops.h"

namespace weft::ops {

/// "y" and "x" for two dimensions.
std::string spatial_name(std::size_t dimension, std::size_t dimensions);
/// `input` itself if `padding`, which lists every dimension, is all zero.
Tensor pad_if_needed(const std::string& name, const Tensor& input, const Margins& padding, const Location& where = {});

/// `window` with one entry in each list for each of `dimensions`.
Window complete(const std::string& name, Window window, std::size_t dimensions, const Location& where = {});
/// `window`, padded so that each output extent is the input's over the stride, rounded up. An odd element of padding
/// goes after the image, or before it if `extra_before`. The result has `before` and `after` for a static image, and
/// otherwise `same`.
Window same_padding(const std::string& name, const Window& window, const Extents& image, const Shape& size,
                    bool extra_before = false);

/// How windows cover one dimension of an image.
struct Coverage {
  Extent before, after;  // padding
  Extent slack;          // what the padded image has beyond one window
  Extent windows;        // 0 where none fits
};
/// For windows of `size` along dimension `d` of a complete `window`.
Coverage cover(const Window& window, std::size_t d, const Extent& extent, std::int64_t size);

struct ConvolutionOptions {
  Window window;
  std::int64_t groups = 1;
  std::int64_t zero_point = 0;  // of an integer input: it is subtracted, and it is the padding
  Epilogue epilogue;
  std::int64_t filter_zero_point = 0;  // not of a transposed convolution, whose filter must be centred on zero
};

// Integers are summed in i32, or in i64 if the input is an i16.

/// Input (n, spatial..., c) and filter (size..., c / groups, f) give (n, spatial..., f).
Tensor convolve(const std::string& name, const Tensor& input, const Tensor& filter, const ConvolutionOptions& options,
                const Location& where = {});
/// Input (n, spatial..., c) and filter (size..., c, f / groups) give (n, spatial..., f), by stride phase. An output
/// extent is (extent - 1) * stride + (size - 1) * dilation + 1 - before - after, and padding may be negative.
Tensor convolve_transposed(const std::string& name, const Tensor& input, const Tensor& filter,
                           const ConvolutionOptions& options, const Location& where = {});

struct Pool {
  Shape size;
  Window window;
  int first_axis = 1;      // of the spatial dimensions: 1 for channels last, 2 for channels first
  bool ceil_mode = false;  // keeps a last window that overhangs the padding, if it starts before the image's end
  bool count_padding = false;
  bool keeps_nan = false;  // in a maximum
};
Tensor max_pool(const std::string& name, const Tensor& input, const Pool& pool, const Location& where = {});
/// Sums in f32, or i32 for integers narrower than that, and gives `finish(sum, count)`, where the count is an i32.
Tensor sum_pool(const std::string& name, const Tensor& input, const Pool& pool,
                const std::function<Expr(const Expr& sum, const Expr& count)>& finish, const Location& where = {});
/// Of floats.
Tensor average_pool(const std::string& name, const Tensor& input, const Pool& pool, const Location& where = {});

}  // namespace weft::ops
