#pragma once

// Operators that only move elements, beyond the public pad, reshape, transpose and concat.

#include "weft/ops.h"

namespace weft::ops {

/// `Padding` whose amounts may be known only at run time.
struct Margins {
  Extents before;
  Extents after;
  double value = 0;
};
/// As `pad`. Where lengths make it remove more than there is, the result is empty.
Tensor pad_by(const std::string& name, const Tensor& input, const Margins& padding, const Location& where = {});

/// Element i of each dimension is element `begin + i * step` of `input`. Steps may be negative; none means 1.
Tensor slice(const std::string& name, const Tensor& input, const Extents& begin, const Extents& shape,
             const Shape& step = {});
/// The part of `input` from `begin` along one axis.
Tensor slice_axis(const std::string& name, const Tensor& input, int axis, const Extent& begin, const Extent& extent);

enum class Border : std::uint8_t {
  edge,       // a a | a b c
  reflect,    // c b | a b c
  symmetric,  // b a | a b c
  wrap,       // b c | a b c
};
Tensor pad_border(const std::string& name, const Tensor& input, const Extents& before, const Extents& after,
                  Border border);

/// `input` broadcast against `shape`.
Tensor expand(const std::string& name, const Tensor& input, const Extents& shape);
/// Pads with the one element of `value`, which need not be a constant, nor a number that a double holds.
Tensor pad_with(const std::string& name, const Tensor& input, const Padding& padding, const Tensor& value);
Tensor tile(const std::string& name, const Tensor& input, const Extents& repeats);

/// `value`, which reads dimensions `first` to `end` of `input`, or zero where one of them is empty.
Expr unless_empty(const Tensor& input, int first, int end, const Expr& value);

/// What a format allows of an index that is read from a tensor.
struct IndexRule {
  std::string op;        // named when an index out of range fails the run. If empty, such an index is clamped
  bool from_end = true;  // whether a negative index counts from the end, or is out of range
};
/// The element of `input` at `index`, in which the `count` entries from `first` on were read from a tensor.
Expr gathered(const std::string& name, const Tensor& input, std::vector<Expr> index, int first, int count,
              const IndexRule& rule);
/// Replaces `axis` with the dimensions of `indices`, whose first `batch_dims` are shared with `input`.
Tensor gather(const std::string& name, const Tensor& input, const Tensor& indices, int axis, int batch_dims = 0,
              const IndexRule& rule = {});
/// The last dimension of `indices` holds coordinates in the dimensions of `input` that follow `batch_dims`.
Tensor gather_nd(const std::string& name, const Tensor& input, const Tensor& indices, int batch_dims = 0,
                 const IndexRule& rule = {});

/// On four dimensions, with channels at `channel_axis` (1 or 3). The deep channel is (by, bx, c), or with
/// `blocks_last` (c, by, bx).
Tensor depth_to_space(const std::string& name, const Tensor& input, std::int64_t block, int channel_axis,
                      bool blocks_last = false);
Tensor space_to_depth(const std::string& name, const Tensor& input, std::int64_t block, int channel_axis);

/// How one axis is resized: output position i reads `count` input positions, from `positions[i * count]` on.
struct Taps {
  int axis = 0;
  int count = 1;
  std::vector<double> positions;  // whole numbers, which `resample` clamps to the input
  std::vector<double> weights;    // one for each position; none to copy the nearest element, of any type
};
/// Resizes by `taps`, at most one for each axis. Weighted taps need floats, and each axis that has taps is static.
Tensor resample(const std::string& name, const Tensor& input, const std::vector<Taps>& taps);

/// How one axis is resized, by a formula that may use lengths.
struct Scaling {
  int axis = 0;
  Extent size;
  /// The input position of an output position: an i32 to copy that element, or an f32 to interpolate floats linearly.
  /// It is clamped to the input.
  std::function<Expr(const Expr& position)> source;
};
/// Resizes by `scalings`, at most one for each axis. An empty input gives zeros.
Tensor resize(const std::string& name, const Tensor& input, const std::vector<Scaling>& scalings);

}  // namespace weft::ops
