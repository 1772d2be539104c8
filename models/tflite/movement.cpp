// Operators that move elements, and those that compute shapes.

#include "dsl/ops/movement.h"

#include <algorithm>
#include <cmath>

#include "models/nodes.h"
#include "models/tflite/call.h"

namespace weft::tflite {
namespace {

void reshape_to(Call& call, const Shape& shape) {
  call.define_unary([shape](const std::string& name, const Tensor& x) { return reshape(name, x, shape); });
}

void reshape_input(Call& call) {
  // TFLite prefers the options to a list of any other type than i32.
  const auto* stored = call.options<schema::ReshapeOptions>().new_shape();
  const bool has_shape_input =
      call.has_input(1) && call.rank(1) == 1 && (call.input(1).type == i32 || stored == nullptr);
  Shape shape = has_shape_input ? call.integers(1) : numbers(stored);
  if (!has_shape_input && shape == Shape{0}) shape.clear();  // how old files write a scalar
  // A stored shape that starts with the file's batch follows the batch.
  const Shape declared = call.declared_shape(0);
  if ((!has_shape_input || call.is_stored(1)) && !shape.empty() && !declared.empty() && shape[0] == declared[0])
    shape[0] = call.shape(0)[0];
  reshape_to(call, shape);
}

void squeeze(Call& call) {
  const Shape from = call.shape(0), axes = numbers(call.options<schema::SqueezeOptions>().squeeze_dims());
  Shape shape;
  for (int d = 0; d < call.rank(0); ++d) {
    const bool drops = axes.empty()
                           ? from[d] == 1
                           : std::ranges::any_of(axes, [&](std::int64_t axis) { return call.axis(axis) == d; });
    if (drops && from[d] != 1) unsupported(fmt::format("it cannot drop dimension {} of {}", d, shape_text(from)));
    if (!drops) shape.push_back(from[d]);
  }
  reshape_to(call, shape);
}

Shape with_unit_axis(const Call& call, std::int64_t axis) {
  Shape shape = call.shape(0);
  shape.insert(shape.begin() + ops::resolve_axis(call.output_name(), axis, call.rank(0) + 1), 1);
  return shape;
}

void transpose_input(Call& call) {
  call.define_unary(
      [order = call.axes(1)](const std::string& name, const Tensor& x) { return transpose(name, x, order); });
}

std::vector<Encoding> input_encodings(const Call& call) {
  if (call.input_count() == 0) unsupported("it has no inputs");
  std::vector<Encoding> encodings;
  for (int i = 0; i < call.input_count(); ++i) encodings.push_back(call.in(i));
  return encodings;
}

void concatenate(Call& call) {
  const auto& o = call.options<schema::ConcatenationOptions>();
  if (o.activation() != schema::Activation::NONE) unsupported("it has a fused activation");
  call.define([from = input_encodings(call), out = call.out(), axis = o.axis()](const std::string& name, Inputs in) {
    for (std::size_t i = 0; i < in.size(); ++i) {
      if (!out.quantized() || from[i] == out) continue;
      require_quantized({from[i]});
      const float ratio = from[i].scale * (1 / out.scale), bias = static_cast<float>(-from[i].zero_point) * ratio;
      in[i] = by_table(fmt::format("{}.part{}", name, i), in[i], out.type, [&](std::int32_t x) {
        return Encoding{out.type, 1, out.zero_point}.encode(static_cast<float>(x) * ratio + bias);
      });
    }
    return concat(name, in, axis);
  });
}

void pack(Call& call) {
  const int axis = call.options<schema::PackOptions>().axis();
  const Shape layer = with_unit_axis(call, axis);
  for (int i = 0; i < call.input_count(); ++i) {
    if (call.shape(i) != call.shape(0) || call.in(i) != call.out())
      unsupported("its tensors differ in shape, type or scale");
  }
  call.define([=](const std::string& name, Inputs in) {
    for (std::size_t i = 0; i < in.size(); ++i) in[i] = reshape(fmt::format("{}.part{}", name, i), in[i], layer);
    return concat(name, in, axis);
  });
}

void split_into(Call& call, int input, int axis, const Shape& sizes, bool drops_axis = false) {
  std::int64_t total = 0;
  for (std::int64_t size : sizes) total += std::clamp<std::int64_t>(size, 0, max_elements / std::ssize(sizes));
  if (total != call.shape(input)[axis] || sizes.size() != call.output_count()) {
    unsupported(
        fmt::format("it cannot cut an extent of {} into {} outputs", call.shape(input)[axis], call.output_count()));
  }
  call.define(
      [=](const std::string& name, const Inputs& in) {
        std::vector<Tensor> parts;
        std::int64_t begin = 0;
        for (std::int64_t size : sizes) {
          const std::string part = parts.empty() ? name : fmt::format("{}.part{}", name, parts.size());
          const Tensor slice = ops::slice_axis(drops_axis ? part + ".slice" : part, in[0], axis, begin, size);
          Shape shape = slice.shape();
          shape.erase(shape.begin() + axis);
          parts.push_back(drops_axis ? reshape(part, slice, shape) : slice);
          begin += size;
        }
        return parts;
      },
      {input});
}

void split(Call& call) {
  const int axis = call.axis(call.integers(0, 1)[0], 1);
  split_into(call, 1, axis, Shape(call.output_count(), call.shape(1)[axis] / call.output_count()));
}

void split_unevenly(Call& call) {
  const int axis = call.axis(call.integers(2, 1)[0]);
  Shape sizes = call.integers(1);
  if (const auto rest = std::ranges::find(sizes, -1); rest != sizes.end()) {
    std::int64_t left = call.shape(0)[axis];
    for (std::int64_t size : sizes) left -= std::clamp<std::int64_t>(size, 0, INT32_MAX);
    *rest = left;
  }
  split_into(call, 0, axis, sizes);
}

void unpack(Call& call) {
  split_into(call, 0, call.axis(call.options<schema::UnpackOptions>().axis()), Shape(call.output_count(), 1), true);
}

void slice(Call& call) {
  const Shape begin = call.integers(1, call.rank(0));
  Shape size = call.integers(2, call.rank(0));
  for (int d = 0; d < call.rank(0); ++d) {
    if (size[d] == -1 && begin[d] >= 0) size[d] = call.shape(0)[d] - begin[d];
  }
  call.define_unary([=](const std::string& name, const Tensor& x) { return ops::slice(name, x, begin, size); });
}

// Slices as NumPy does, with masks for the parts that are left out, new or indexed.
void strided_slice(Call& call) {
  const auto& o = call.options<schema::StridedSliceOptions>();
  const Shape from = call.shape(0), begins = call.integers(1);
  const Shape ends = call.integers(2, begins.size()), strides = call.integers(3, begins.size());
  const int count = static_cast<int>(std::min<std::size_t>(begins.size(), 31));
  const auto has = [](std::int32_t mask, int i) { return (mask >> i & 1) != 0; };
  Shape first, sizes, steps, shape;
  const auto take_whole_until = [&](std::int64_t end) {
    while (std::ssize(first) < end) {
      sizes.push_back(shape.emplace_back(from[first.size()]));
      first.push_back(0);
      steps.push_back(1);
    }
  };
  for (int i = 0; i < count; ++i) {
    if (has(o.ellipsis_mask(), i)) {
      int later = 0;
      for (int j = i + 1; j < count; ++j) later += !has(o.new_axis_mask(), j);
      take_whole_until(call.rank(0) - later);
      continue;
    }
    if (has(o.new_axis_mask(), i)) {
      shape.push_back(1);
      continue;
    }
    const std::int64_t step = strides[i];
    if (first.size() == from.size() || step == 0 || std::abs(step / 2) > INT32_MAX / 2)
      unsupported("it has a stride of 0, or more entries than dimensions");
    const std::int64_t extent = from[first.size()], low = step > 0 ? 0 : -1, high = extent + low;
    const auto place = [&](std::int64_t index) { return std::clamp(index < 0 ? index + extent : index, low, high); };
    const std::int64_t begin = has(o.begin_mask(), i) ? (step > 0 ? low : high) : place(begins[i]);
    const std::int64_t stop = o.offset() ? begin + std::clamp(ends[i], -max_elements, max_elements) : ends[i];
    const std::int64_t end = has(o.end_mask(), i) ? (step > 0 ? high : low) : place(stop);
    first.push_back(begin);
    steps.push_back(step);
    sizes.push_back(has(o.shrink_axis_mask(), i) ? 1 : shape.emplace_back(ceil_div(end - begin, step)));
  }
  take_whole_until(call.rank(0));
  call.define_unary([=](const std::string& name, const Tensor& x) {
    return sizes == shape ? ops::slice(name, x, first, sizes, steps)
                          : reshape(name, ops::slice(name + ".slice", x, first, sizes, steps), shape);
  });
}

void reverse(Call& call) {
  const Shape shape = call.shape(0);
  Shape first(shape.size()), steps(shape.size(), 1);
  for (int axis : call.axes(1)) {
    first[axis] = shape[axis] - 1;
    steps[axis] = -1;
  }
  call.define_unary([=](const std::string& name, const Tensor& x) { return ops::slice(name, x, first, shape, steps); });
}

// The pairs in input `i`, for `count` dimensions from `first` on.
Padding padding_of(Call& call, int i, int first, int count) {
  const Shape pairs = call.integers(i, 2 * static_cast<std::size_t>(count));
  if (first + count > call.rank(0) ||
      std::ranges::any_of(pairs, [](std::int64_t n) { return n < 0 || n > INT32_MAX; })) {
    unsupported("its padding is negative or does not fit its input");
  }
  Padding padding{Shape(call.rank(0)), Shape(call.rank(0)), static_cast<double>(call.out().zero_point)};
  for (int d = 0; d < count; ++d) {
    padding.before[first + d] = pairs[2 * d];
    padding.after[first + d] = pairs[2 * d + 1];
  }
  return padding;
}

void pad_constant(Call& call) {
  Padding padding = padding_of(call, 1, 0, call.rank(0));
  if (call.has_input(2) && (!call.input(2).constant || call.input(2).type == i64)) {
    if (element_count(call.shape(2)) != 1) unsupported("it pads with one number, not " + shape_text(call.shape(2)));
    return call.define(
        [padding](const std::string& name, const Inputs& in) { return ops::pad_with(name, in[0], padding, in[1]); },
        {0, 2});
  }
  if (call.has_input(2)) padding.value = call.number(2);
  call.define_unary([padding](const std::string& name, const Tensor& x) { return pad(name, x, padding); });
}

void mirror_pad(Call& call) {
  const Padding padding = padding_of(call, 1, 0, call.rank(0));
  const schema::MirrorMode mode = call.options<schema::MirrorPadOptions>().mode();
  if (mode < schema::MirrorMode::MIN || mode > schema::MirrorMode::MAX)
    unsupported(fmt::format("it has the mode {}", static_cast<int>(mode)));
  const ops::Border border = mode == schema::MirrorMode::REFLECT ? ops::Border::reflect : ops::Border::symmetric;
  call.define_unary([=](const std::string& name, const Tensor& x) {
    return ops::pad_border(name, x, padding.before, padding.after, border);
  });
}

Shape block_shape(Call& call) {
  Shape blocks = call.integers(1);
  if (blocks.empty() || std::ssize(blocks) >= call.rank(0) || std::ranges::min(blocks) < 1 ||
      element_count(blocks) > INT16_MAX) {
    unsupported(fmt::format("it cannot move blocks of {} in {}", shape_text(blocks), shape_text(call.shape(0))));
  }
  return blocks;
}

// In both of these, the long batch is (place in the block, batch).
void space_to_batch(Call& call) {
  const Shape blocks = block_shape(call);
  const Padding padding = padding_of(call, 2, 1, static_cast<int>(blocks.size()));
  call.define_unary([=](const std::string& name, const Tensor& x) {
    const Tensor padded = pad(name + ".padded", x, padding);
    Shape shape = padded.shape();
    shape[0] *= element_count(blocks);
    for (std::size_t d = 0; d < blocks.size(); ++d) {
      if (shape[1 + d] % blocks[d] != 0)
        unsupported(fmt::format("{} is not whole blocks of {}", shape_text(padded.shape()), shape_text(blocks)));
      shape[1 + d] /= blocks[d];
    }
    return ops::generate(name, shape, [&](std::vector<Expr> index) {
      Expr place = index[0] / x.shape()[0];
      index[0] = index[0] % x.shape()[0];
      for (std::size_t d = blocks.size(); d-- > 0; place = place / blocks[d])
        index[1 + d] = index[1 + d] * blocks[d] + place % blocks[d];
      return padded.at(index);
    });
  });
}

void batch_to_space(Call& call) {
  const Shape blocks = block_shape(call);
  const Padding crop = padding_of(call, 2, 1, static_cast<int>(blocks.size()));
  Shape shape = call.shape(0);
  if (shape[0] % element_count(blocks) != 0)
    unsupported(fmt::format("a batch of {} is not whole blocks of {}", shape[0], shape_text(blocks)));
  shape[0] /= element_count(blocks);
  for (std::size_t d = 1; d <= blocks.size(); ++d) shape[d] = shape[d] * blocks[d - 1] - crop.before[d] - crop.after[d];
  call.define_unary([=](const std::string& name, const Tensor& x) {
    return ops::generate(name, shape, [&](std::vector<Expr> index) {
      Expr place = 0;
      for (std::size_t d = 1; d <= blocks.size(); ++d) {
        const Expr position = index[d] + crop.before[d];
        place = place * blocks[d - 1] + position % blocks[d - 1];
        index[d] = position / blocks[d - 1];
      }
      index[0] = place * shape[0] + index[0];
      return x.at(index);
    });
  });
}

void depth_to_space(Call& call) {
  const int block = call.options<schema::DepthToSpaceOptions>().block_size();
  call.define_unary([=](const std::string& name, const Tensor& x) { return ops::depth_to_space(name, x, block, 3); });
}

void space_to_depth(Call& call) {
  const int block = call.options<schema::SpaceToDepthOptions>().block_size();
  call.define_unary([=](const std::string& name, const Tensor& x) { return ops::space_to_depth(name, x, block, 3); });
}

ops::IndexRule index_rule(const Call& call) { return {call.op_name(), false}; }

void gather(Call& call) {
  const auto& o = call.options<schema::GatherOptions>();
  const int axis = o.axis(), batch_dims = o.batch_dims() < 0 ? o.batch_dims() + call.rank(1) : o.batch_dims();
  call.define(
      [=, rule = index_rule(call)](const std::string& name, const Inputs& in) {
        return ops::gather(name, in[0], in[1], axis, batch_dims, rule);
      },
      {0, 1});
}

void gather_nd(Call& call) {
  call.define([rule = index_rule(call)](const std::string& name,
                                        const Inputs& in) { return ops::gather_nd(name, in[0], in[1], 0, rule); },
              {0, 1});
}

// Inputs: the indices and the table. A table of integers stays one, and the rows that are taken are scaled.
void embedding_lookup(Call& call) {
  const Quantization q = call.input(1).quantization;
  const Type type = call.output_type();
  const bool scales = is_float(type) && is_integer(call.input(1).type);
  if (call.rank(0) != 1 || call.rank(1) < 2) unsupported("it takes a list of indices and a table of rows");
  const std::int64_t rows = call.shape(1)[0];
  const bool has_scales = q.scales.size() == 1 || (q.axis == 0 && std::ssize(q.scales) == rows);
  if (scales && (!has_scales || std::ranges::count(q.zero_points, 0) != std::ssize(q.zero_points)))
    unsupported("its table needs one scale, or one for each row, and no zero point");
  call.define(
      [=, rule = index_rule(call)](const std::string& name, const Inputs& in) {
        const Tensor taken = ops::gather(scales ? name + ".rows" : name, in[1], in[0], 0, 0, rule);
        if (!scales) return taken;
        return ops::generate(name, taken.shape(), [&](const std::vector<Expr>& index) {
          const Expr row = clamp(cast(i32, in[0](index[0])), 0, rows - 1);
          // As with weights, TFLite reads uint8 as signed here.
          const Expr steps = taken.type() == u8 ? cast(i8, taken.at(index)) : taken.at(index);
          return cast(type,
                      cast(f32, steps) * ops::lookup(name + ".scale", f32, {q.scales.begin(), q.scales.end()}, row));
        });
      },
      {0, 1});
}

void tile(Call& call) {
  call.define_unary([repeats = call.integers(1, call.rank(0))](const std::string& name, const Tensor& x) {
    return ops::tile(name, x, repeats);
  });
}

void expand(Call& call, int input, int shape_input) {
  call.define([shape = call.integers(shape_input)](const std::string& name,
                                                   const Inputs& in) { return ops::expand(name, in[0], shape); },
              {input});
}

// Inputs: indices, the depth, and the values for on and off.
void one_hot(Call& call) {
  const int axis =
      ops::resolve_axis(call.output_name(), call.options<schema::OneHotOptions>().axis(), call.rank(0) + 1);
  Shape shape = call.shape(0);
  shape.insert(shape.begin() + axis, call.integers(1, 1)[0]);
  call.define(
      [=](const std::string& name, const Inputs& in) {
        return ops::generate(name, shape, [&](std::vector<Expr> index) {
          const Expr position = cast(in[0].type(), index[axis]);
          const auto only = [](const Tensor& t) { return t.at(std::vector<Expr>(t.rank(), 0)); };
          index.erase(index.begin() + axis);
          return select(in[0].at(index) == position, only(in[1]), only(in[2]));
        });
      },
      {0, 2, 3});
}

void define_list(Call& call, const Shape& list) {
  call.define_constant(Buffer(call.output_type(), {std::ssize(list)}, {list.begin(), list.end()}));
}

void define_generated(Call& call, const Shape& shape, const std::function<Expr(std::vector<Expr>)>& element) {
  call.define([=](const std::string& name, const Inputs&) { return ops::generate(name, shape, element); }, {});
}

// Apart from the range of floats, since a double cannot hold every i64.
void integer_range(Call& call) {
  const std::int64_t start = call.integers(0, 1)[0], limit = call.integers(1, 1)[0], step = call.integers(2, 1)[0];
  const std::uint64_t count = models::range_length(start, limit, step);
  if (count < 1 || count > INT32_MAX) unsupported(fmt::format("it has {} elements", count));
  define_generated(call, {static_cast<std::int64_t>(count)},
                   [=, type = call.output_type()](const std::vector<Expr>& i) {
                     return cast(type, start) + cast(type, i[0]) * cast(type, step);
                   });
}

void range(Call& call) {
  if (!is_float(call.output_type())) return integer_range(call);
  const double start = call.number(0), step = call.number(2);
  const Type type = call.output_type();
  const double steps = (call.number(1) - start) / step;
  const double count =
      std::ceil(type == f32 ? static_cast<float>(call.number(1) - start) / static_cast<float>(step) : steps);
  if (!(count >= 1 && count <= INT32_MAX)) unsupported(fmt::format("it has {} elements", count));
  define_generated(call, {static_cast<std::int64_t>(count)}, [=](const std::vector<Expr>& i) {
    return ops::scalar(type, start) + cast(type, i[0]) * ops::scalar(type, step);
  });
}

using enum BuiltinOperator;

constexpr Builtin builtins[] = {
    {BATCH_TO_SPACE_ND, 4, batch_to_space},
    {BROADCAST_ARGS, 1,
     [](Call& c) { define_list(c, ops::broadcast_shape(c.output_name(), {c.integers(0), c.integers(1)})); }},
    {BROADCAST_TO, 5, [](Call& c) { expand(c, 0, 1); }},
    {CONCATENATION, 7, concatenate, "no fused activation"},
    {DENSIFY, 1, [](Call& c) { c.define_unary([](const std::string&, const Tensor& x) { return x; }); }},
    {DEPTH_TO_SPACE, 2, depth_to_space},
    {EMBEDDING_LOOKUP, 4, embedding_lookup},
    {EXPAND_DIMS, 1, [](Call& c) { reshape_to(c, with_unit_axis(c, c.integers(1, 1)[0])); }},
    {FILL, 5, [](Call& c) { expand(c, 1, 0); }},
    {GATHER, 8, gather},
    {GATHER_ND, 6, gather_nd},
    {MIRROR_PAD, 3, mirror_pad},
    {ONE_HOT, 1, one_hot},
    {PACK, 5, pack},
    {PAD, 6, pad_constant},
    {PADV2, 6, pad_constant},
    {RANGE, 2, range},
    {RANK, 1, [](Call& c) { c.define_constant(Buffer(c.output_type(), {}, {static_cast<double>(c.rank(0))})); }},
    {RESHAPE, 1, reshape_input},
    {REVERSE_V2, 4, reverse},
    {SHAPE, 1, [](Call& c) { define_list(c, c.shape(0)); }},
    {SLICE, 8, slice},
    {SPACE_TO_BATCH_ND, 4, space_to_batch},
    {SPACE_TO_DEPTH, 2, space_to_depth},
    {SPLIT, 5, split},
    {SPLIT_V, 3, split_unevenly},
    {SQUEEZE, 2, squeeze},
    {STRIDED_SLICE, 8, strided_slice},
    {TILE, 3, tile},
    {TRANSPOSE, 9, transpose_input},
    {UNPACK, 6, unpack},
    {ZEROS_LIKE, 1,
     [](Call& c) {
       define_generated(c, c.shape(0), [type = c.output_type()](const auto&) { return ops::scalar(type, 0); });
     }},
};

}  // namespace

std::span<const Builtin> movement_builtins() { return builtins; }

}  // namespace weft::tflite
