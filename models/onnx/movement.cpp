// Operators that move elements to places that are known when compiling.

#include "dsl/ops/movement.h"

#include <algorithm>
#include <numeric>

#include "models/onnx/operators.h"

namespace weft::onnx {
namespace {

/// A list that is an attribute before `opset`, and input `i` from then on. Empty if it is absent.
Shape list_of(Call& call, const char* attribute, int opset, int i) {
  if (call.opset() < opset) return call.integers(attribute);
  return call.has_input(i) ? call.input_integers(i) : Shape{};
}

/// Shape computations pass through empty tensors, which no stage can hold.
void yield_moved(Call& call, const Shape& shape, models::Definition definition) {
  if (element_count(shape) == 0) return call.yield(call.constant({call.type(0), shape}));
  call.yield({call.input(0)}, std::move(definition));
}

void yield_reshaped(Call& call, const Shape& shape) {
  if (element_count(shape) != element_count(call.shape(0))) {
    unsupported("it cannot reshape {} to {}", shape_text(call.shape(0)), shape_text(shape));
  }
  yield_moved(call, shape, [shape](Name name, Tensors in) { return reshape(name, in[0], shape); });
}

void import_reshape(Call& call) {
  const Shape from = call.shape(0);
  Shape shape = bounded("shape", call.input_integers(1), -1);
  const bool keeps_zero = call.flag("allowzero");
  for (std::size_t i = 0; i < shape.size() && !keeps_zero; ++i) {
    if (shape[i] == 0 && i < from.size()) shape[i] = from[i];
  }
  if (std::ranges::count(shape, -1) > 1) unsupported("its shape has more than one -1");
  if (const auto rest = std::ranges::find(shape, -1); rest != shape.end()) {
    *rest = 1;
    *rest = element_count(from) / std::max<std::int64_t>(element_count(shape), 1);
  }
  yield_reshaped(call, shape);
}

void flatten(Call& call) {
  const Shape shape = call.shape(0);
  const auto cut = call.integer("axis", 1) == call.rank(0) ? shape.end() : shape.begin() + call.axis(call.rank(0), 1);
  yield_reshaped(call, {element_count({shape.begin(), cut}), element_count({cut, shape.end()})});
}

void squeeze(Call& call) {
  const std::vector<int> axes = call.resolve_axes(list_of(call, "axes", 13, 1), call.rank(0));
  const Shape from = call.shape(0);
  Shape shape;
  for (int i = 0; i < call.rank(0); ++i) {
    const bool is_listed = std::ranges::count(axes, i) > 0;
    if (is_listed && from[i] != 1) unsupported("axis {} of {} is not of extent 1", i, shape_text(from));
    if (axes.empty() ? from[i] != 1 : !is_listed) shape.push_back(from[i]);
  }
  yield_reshaped(call, shape);
}

void unsqueeze(Call& call) {
  const Shape listed = list_of(call, "axes", 13, 1);
  if (listed.size() > max_rank) unsupported("it adds {} axes", listed.size());
  std::vector<int> axes = call.resolve_axes(listed, call.rank(0) + static_cast<int>(listed.size()));
  std::ranges::sort(axes);
  Shape shape = call.shape(0);
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  yield_reshaped(call, shape);
}

void import_transpose(Call& call) {
  std::vector<int> order = call.resolve_axes(call.integers("perm"), call.rank(0));
  if (order.empty()) {
    order = axis_range(0, call.rank(0));
    std::ranges::reverse(order);
  }
  call.yield({call.input(0)}, [order](Name name, Tensors in) { return transpose(name, in[0], order); });
}

void import_concat(Call& call) {
  std::vector<ValueId> parts = call.all_inputs();
  std::erase_if(parts, [&](ValueId part) { return element_count(call.graph()[part].shape) == 0; });
  if (parts.empty()) {
    const int axis = call.axis(call.rank(0), {});
    Shape shape = call.shape(0);
    for (int i = 1; i < call.input_count(); ++i) shape[axis] += call.rank(i) > axis ? call.shape(i)[axis] : 0;
    return yield_moved(call, shape, {});
  }
  const int axis = call.axis(static_cast<int>(call.graph()[parts[0]].shape.size()), {});
  call.yield(parts, [axis](Name name, Tensors in) { return concat(name, in, axis); });
}

void split(Call& call) {
  const int axis = call.axis(call.rank(0), 0);
  Shape shape = call.shape(0);
  const std::int64_t extent = shape[axis];
  const std::int64_t count = call.output_count();
  Shape sizes = bounded("split", list_of(call, "split", 13, 1), 0);
  if (count == 0 || call.integer("num_outputs", count) != count)
    unsupported("'num_outputs' is not its {} outputs", count);
  if (sizes.empty()) {
    sizes.assign(count, ceil_div(extent, count));
    if (call.opset() >= 18) sizes.back() = std::max<std::int64_t>(extent - (count - 1) * sizes[0], 0);
  }
  if (std::ssize(sizes) != count || std::reduce(sizes.begin(), sizes.end()) != extent) {
    unsupported("it cannot split an extent of {} into {} parts of {}", extent, count, shape_text(sizes));
  }
  std::int64_t begin = 0;
  for (const std::int64_t size : sizes) {
    shape[axis] = size;
    yield_moved(call, shape, [=](Name name, Tensors in) { return ops::slice_axis(name, in[0], axis, begin, size); });
    begin += size;
  }
}

/// The axes that an operator lists, or the first `count` if it lists none.
std::vector<int> axes_or_first(Call& call, const Shape& listed, std::size_t count) {
  if (count > call.rank(0) || (!listed.empty() && listed.size() != count)) {
    unsupported("it has {} entries for {} axes", count, listed.empty() ? call.rank(0) : std::ssize(listed));
  }
  return listed.empty() ? axis_range(0, static_cast<int>(count)) : call.resolve_axes(listed, call.rank(0));
}

void slice(Call& call) {
  const Shape starts = list_of(call, "starts", 10, 1);
  const Shape ends = list_of(call, "ends", 10, 2);
  const std::vector<int> axes = axes_or_first(call, list_of(call, "axes", 10, 3), starts.size());
  const Shape steps = call.opset() >= 10 && call.has_input(4) ? call.input_integers(4) : Shape(starts.size(), 1);
  if (ends.size() != starts.size() || steps.size() != starts.size()) unsupported("its lists differ in length");

  Shape shape = call.shape(0);
  Shape begin(shape.size(), 0);
  Shape stride(shape.size(), 1);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t extent = shape[axes[i]];
    if (steps[i] == 0) unsupported("it has a step of 0");
    if (extent == 0) continue;
    const std::int64_t step = std::clamp(steps[i], -extent, extent);
    const std::int64_t last = step > 0 ? extent : extent - 1;
    const auto from_front = [&](std::int64_t position) { return position < 0 ? position + extent : position; };
    const std::int64_t start = std::clamp<std::int64_t>(from_front(starts[i]), 0, last);
    const std::int64_t end = std::clamp<std::int64_t>(from_front(ends[i]), step > 0 ? 0 : -1, last);
    begin[axes[i]] = start;
    stride[axes[i]] = step;
    shape[axes[i]] = std::max<std::int64_t>(ceil_div(end - start, step), 0);
  }
  yield_moved(call, shape, [=](Name name, Tensors in) { return ops::slice(name, in[0], begin, shape, stride); });
}

void import_pad(Call& call) {
  const std::string mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Shape pads = bounded("pads", list_of(call, "pads", 11, 1), INT32_MIN);
  const Shape listed = call.opset() >= 18 && call.has_input(3) ? call.input_integers(3) : Shape{};
  const std::vector<int> axes = axes_or_first(call, listed, listed.empty() ? call.rank(0) : listed.size());
  if (pads.size() != 2 * axes.size()) unsupported("it has {} pads for {} axes", pads.size(), axes.size());
  Padding padding{Shape(call.rank(0), 0), Shape(call.rank(0), 0)};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    padding.before[axes[i]] = pads[i];
    padding.after[axes[i]] = pads[axes.size() + i];
  }

  const bool has_value = call.opset() >= 11 && call.has_input(2) && !call.is_empty(2);
  if (call.opset() < 11) padding.value = call.real("value", 0);
  if (mode != "constant") {
    using enum ops::Border;
    const ops::Border border = mode == "reflect" ? reflect : mode == "edge" ? edge : wrap;
    Padding crop = padding;
    for (std::int64_t& count : crop.before) count = std::min<std::int64_t>(count, 0);
    for (std::int64_t& count : crop.after) count = std::min<std::int64_t>(count, 0);
    for (std::int64_t& count : padding.before) count = std::max<std::int64_t>(count, 0);
    for (std::int64_t& count : padding.after) count = std::max<std::int64_t>(count, 0);
    const bool crops = std::ranges::any_of(pads, [](std::int64_t count) { return count < 0; });
    return call.yield({call.input(0)}, [=](Name name, Tensors in) {
      const Tensor kept = crops ? pad(name + ".cropped", in[0], crop) : in[0];
      return ops::pad_border(name, kept, padding.before, padding.after, border);
    });
  }
  if (has_value && (!call.is_constant(2) || std::abs(call.input_real(2)) >= 0x1p53)) {
    return call.yield({call.input(0), reshaped(call, call.input(2), {})},
                      [padding](Name name, Tensors in) { return ops::pad_with(name, in[0], padding, in[1]); });
  }
  if (has_value) padding.value = call.input_real(2);
  call.yield({call.input(0)}, [padding](Name name, Tensors in) { return pad(name, in[0], padding); });
}

void center_crop_pad(Call& call) {
  const Shape sizes = bounded("shape", call.input_integers(1), 1);
  const std::vector<int> axes = axes_or_first(call, call.integers("axes"), sizes.size());
  Padding padding{Shape(call.rank(0), 0), Shape(call.rank(0), 0)};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t growth = sizes[i] - call.shape(0)[axes[i]];
    padding.before[axes[i]] = growth / 2;
    padding.after[axes[i]] = growth - growth / 2;
  }
  call.yield({call.input(0)}, [padding](Name name, Tensors in) { return pad(name, in[0], padding); });
}

void expand(Call& call) {
  const Shape shape = ops::broadcast_shape(call.name(), {call.shape(0), bounded("shape", call.input_integers(1), 0)});
  yield_moved(call, shape, [shape](Name name, Tensors in) { return ops::expand(name, in[0], shape); });
}

void tile(Call& call) {
  const Shape repeats = bounded("repeats", call.input_integers(1), 1);
  call.yield({call.input(0)}, [repeats](Name name, Tensors in) { return ops::tile(name, in[0], repeats); });
}

void depth_to_space(Call& call) {
  const std::int64_t block = bounded("blocksize", {call.integer("blocksize")}, 1)[0];
  const bool blocks_last = call.choice("mode", {"DCR", "CRD"}) == "CRD";
  call.yield({call.input(0)},
             [=](Name name, Tensors in) { return ops::depth_to_space(name, in[0], block, 1, blocks_last); });
}

void space_to_depth(Call& call) {
  const std::int64_t block = bounded("blocksize", {call.integer("blocksize")}, 1)[0];
  const bool blocks_last = call.choice("mode", {"DCR", "CRD"}) == "CRD";
  call.yield({call.input(0)}, [=](Name name, Tensors in) {
    if (!blocks_last) return ops::space_to_depth(name, in[0], block, 1);
    const Tensor deep = ops::space_to_depth(name + ".deep", in[0], block, 1);
    return ops::generate(name, deep.shape(), [&](std::vector<Expr> index) {
      index[1] = index[1] % (block * block) * in[0].shape()[1] + index[1] / (block * block);
      return deep.at(index);
    });
  });
}

}  // namespace

std::vector<int> axis_range(int first, int end) {
  std::vector<int> axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

ValueId reshaped(Call& call, ValueId value, const Shape& shape) {
  if (call.graph()[value].shape == shape) return value;
  return call.step("reshaped", {value}, [shape](Name name, Tensors in) { return reshape(name, in[0], shape); });
}

ValueId transposed_if(Call& call, bool condition, ValueId value) {
  std::vector<int> order = axis_range(0, static_cast<int>(call.graph()[value].shape.size()));
  if (!condition || order.size() < 2) return value;
  std::swap(order.back(), order[order.size() - 2]);
  return call.step("transposed", {value}, [order](Name name, Tensors in) { return transpose(name, in[0], order); });
}

Operators movement_operators() {
  return {
      {"Reshape", 5, import_reshape, "constant shape"},
      {"Flatten", 1, flatten},
      {"Squeeze", 1, squeeze, "constant axes"},
      {"Unsqueeze", 1, unsqueeze, "constant axes"},
      {"Transpose", 1, import_transpose},
      {"Concat", 4, import_concat},
      {"Split", 2, split, "constant sizes"},
      {"Slice", 1, slice, "constant bounds"},
      {"Pad", 2, import_pad, "constant pads"},
      {"CenterCropPad", 18, center_crop_pad, "constant shape"},
      {"Expand", 8, expand, "constant shape"},
      {"Tile", 6, tile, "constant repeats"},
      {"DepthToSpace", 1, depth_to_space},
      {"SpaceToDepth", 1, space_to_depth},
  };
}

}  // namespace weft::onnx
