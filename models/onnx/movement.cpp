// Operators that move elements to places that depend on constants and lengths alone.

#include "dsl/ops/movement.h"

#include <algorithm>
#include <numeric>

#include "models/data_extents.h"
#include "models/nodes.h"
#include "models/onnx/operators.h"
#include "models/state.h"

namespace weft::onnx {
namespace {

/// A list that is an attribute before `opset`, and input `i` from then on. Empty if it is absent.
Shape list_of(Call& call, const char* attribute, int opset, int i) {
  if (call.opset() < opset) return call.integers(attribute);
  return call.has_input(i) ? call.input_integers(i) : Shape{};
}

/// The same for a list that may depend on lengths.
Extents extents_of(Call& call, const char* attribute, int opset, int i, const std::optional<models::Room>& room = {}) {
  if (call.opset() < opset) return call.integers(attribute);
  return call.has_input(i) ? call.input_extents(i, room) : Extents{};
}

Extents counts_in(Call& call, int i) { return models::as_counts(call.graph(), call.match(), call.input_extents(i)); }

void yield_reshaped(Call& call, Extents shape) {
  const ValueId data = call.match().for_reshape(call.input(0), shape);
  call.yield({data}, [shape](Name name, Tensors in) { return reshape(name, in[0], shape); });
}

// Beside another 0, a -1 could be anything. As in ONNX Runtime, it is then what the extents that are not 0 leave.
Extent rest_of_empty(Extents from, Extents shape) {
  const auto is_zero = [](const Extent& extent) { return extent.is(0); };
  if (std::erase_if(shape, is_zero) == 0) return 0;
  std::erase_if(from, is_zero);
  std::erase_if(shape, [](const Extent& extent) { return extent.is(-1); });
  return ir::exact_quotient(ir::product_of(from), ir::product_of(shape)).value_or(0);
}

void import_reshape(Call& call) {
  const Extents from = call.shape(0);
  Extents shape = counts_in(call, 1);
  const bool keeps_zero = call.flag("allowzero");
  for (std::size_t i = 0; i < shape.size(); ++i) {
    bounded_extents("shape", {shape[i]}, shape[i].is_static() ? -1 : 0);
    if (keeps_zero || i >= from.size() || shape[i].min() != 0 || shape[i].is(from[i])) continue;
    if (shape[i].is(0)) {
      shape[i] = from[i];
    } else {
      call.match().require_at_most(
          min(from[i], 1), shape[i],
          fmt::format("{} to be above 0, as a 0 would stand for {}", to_string(shape[i]), to_string(from[i])));
    }
  }
  const auto is_rest = [](const Extent& extent) { return extent.is(-1); };
  if (std::ranges::count_if(shape, is_rest) > 1) unsupported("its shape has more than one -1");
  if (call.is_empty(0)) std::ranges::replace_if(shape, is_rest, rest_of_empty(from, shape));
  yield_reshaped(call, shape);
}

void flatten(Call& call) {
  const Extents shape = call.shape(0);
  const auto cut = call.integer("axis", 1) == call.rank(0) ? shape.end() : shape.begin() + call.axis(call.rank(0), 1);
  yield_reshaped(call, {ir::product_of(Extents(shape.begin(), cut)), ir::product_of(Extents(cut, shape.end()))});
}

void squeeze(Call& call) {
  const std::vector<int> axes = call.resolve_axes(list_of(call, "axes", 13, 1), call.rank(0));
  ValueId data = call.input(0);
  for (const int axis : axes) data = call.match().fitted(data, axis, 1);
  const Extents from = call.graph()[data].shape;
  Extents shape;
  for (int i = 0; i < call.rank(0); ++i) {
    bool drops = axes.empty() ? from[i].min() <= 1 && from[i].max() >= 1 : std::ranges::count(axes, i) > 0;
    if (drops && axes.empty() && call.graph().is_computed(from[i])) {
      const std::string need = fmt::format("{} not to be 1, as its result's rank would change", to_string(from[i]));
      call.match().require_at_most(1, max(from[i] - 1, 1 - from[i]), need);
      const std::string note = fmt::format("Squeeze '{}' needs {}; export it with axes", call.name(), need);
      if (std::ranges::count(call.graph().notes, note) == 0) call.graph().notes.push_back(note);
      drops = false;
    }
    if (drops && !from[i].is(1))
      unsupported("axis {} of {} is not {}of extent 1", i, extents_text(from), from[i].is_static() ? "" : "always ");
    if (!drops) shape.push_back(from[i]);
  }
  call.yield({data}, [shape](Name name, Tensors in) { return reshape(name, in[0], shape); });
}

void unsqueeze(Call& call) {
  const Shape listed = list_of(call, "axes", 13, 1);
  if (listed.size() > max_rank) unsupported("it adds {} axes", listed.size());
  std::vector<int> axes = call.resolve_axes(listed, call.rank(0) + static_cast<int>(listed.size()));
  std::ranges::sort(axes);
  Extents shape = call.shape(0);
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
  // Exporters start a concatenation with an empty list, whatever the rank of the rest.
  const auto is_empty = [&](ValueId part) { return call.graph()[part].is_empty(); };
  if (!std::ranges::all_of(parts, is_empty)) std::erase_if(parts, is_empty);
  const int axis = call.axis(static_cast<int>(call.graph()[parts[0]].shape.size()), {});
  call.yield(call.match().grouped(call.match().for_concat(parts, axis), axis),
             [axis](Name name, Tensors in) { return models::join_parts(name, in, axis); });
}

void split(Call& call) {
  const int axis = call.axis(call.rank(0), 0);
  const Extent extent = call.shape(0)[axis];
  const std::int64_t count = call.output_count();
  Extents sizes = bounded_extents("split", extents_of(call, "split", 13, 1, models::Room{0, extent.max()}), 0);
  if (count == 0 || call.integer("num_outputs", count) != count)
    unsupported("'num_outputs' is not its {} outputs", count);
  if (sizes.empty()) {
    sizes.assign(count, ir::ceil_quotient(extent, count));
    if (call.opset() >= 18) sizes.back() = max(extent - (count - 1) * sizes[0], 0);
  }
  const Extent total = std::accumulate(sizes.begin(), sizes.end(), Extent(0));
  const ValueId whole = call.match().fitted(call.input(0), axis, total);
  if (std::ssize(sizes) != count || !call.graph()[whole].shape[axis].is(total)) {
    unsupported("it cannot split an extent of {} into {} parts of {}", to_string(extent), count, extents_text(sizes));
  }
  Extent begin;
  for (const Extent& size : sizes) {
    call.yield({whole}, [=](Name name, Tensors in) { return ops::slice_axis(name, in[0], axis, begin, size); });
    begin = begin + size;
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
  std::int64_t longest = 0;
  for (const Extent& extent : call.shape(0)) longest = std::max(longest, extent.max());
  const models::Room room{-longest - 1, longest, true};
  const Extents starts = extents_of(call, "starts", 10, 1, room);
  const Extents ends = extents_of(call, "ends", 10, 2, room);
  const std::vector<int> axes = axes_or_first(call, list_of(call, "axes", 10, 3), starts.size());
  const Shape steps = call.opset() >= 10 && call.has_input(4) ? call.input_integers(4) : Shape(starts.size(), 1);
  if (ends.size() != starts.size() || steps.size() != starts.size()) unsupported("its lists differ in length");

  Extents shape = call.shape(0);
  Extents begin(shape.size());
  Shape stride(shape.size(), 1);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Extent extent = shape[axes[i]];
    if (steps[i] == 0) unsupported("it has a step of 0");
    if (extent.is(0)) continue;
    const std::int64_t step = stride[axes[i]] = std::clamp(steps[i], -extent.max(), extent.max());
    const auto place = [&](const Extent& position, std::int64_t least) {
      return min(max(models::from_front(position, extent), least), step > 0 ? extent : extent - 1);
    };
    begin[axes[i]] = place(starts[i], 0);
    shape[axes[i]] = models::steps_between(begin[axes[i]], place(ends[i], step > 0 ? 0 : -1), step);
  }
  call.yield({call.input(0)}, models::sliced(call.graph(), call.name(), begin, shape, stride));
}

void import_pad(Call& call) {
  const std::string mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Extents pads = bounded_extents("pads", extents_of(call, "pads", 11, 1), INT32_MIN);
  const Shape listed = call.opset() >= 18 && call.has_input(3) ? call.input_integers(3) : Shape{};
  const std::vector<int> axes = axes_or_first(call, listed, listed.empty() ? call.rank(0) : listed.size());
  if (pads.size() != 2 * axes.size()) unsupported("it has {} pads for {} axes", pads.size(), axes.size());
  ops::Margins padding{Extents(call.rank(0)), Extents(call.rank(0))};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    padding.before[axes[i]] = pads[i];
    padding.after[axes[i]] = pads[axes.size() + i];
  }

  const bool has_value = call.opset() >= 11 && call.has_input(2) && !call.is_empty(2);
  if (call.opset() < 11) padding.value = call.real("value", 0);
  if (mode != "constant") {
    using enum ops::Border;
    const ops::Border border = mode == "reflect" ? reflect : mode == "edge" ? edge : wrap;
    ops::Margins crop = padding;
    for (Extent& count : crop.before) count = min(count, 0);
    for (Extent& count : crop.after) count = min(count, 0);
    for (Extent& count : padding.before) count = max(count, 0);
    for (Extent& count : padding.after) count = max(count, 0);
    for (int d = 0; d < call.rank(0); ++d) {
      call.match().require_at_most(min(padding.before[d] + padding.after[d], 1),
                                   call.shape(0)[d] + crop.before[d] + crop.after[d], "an element to pad with");
    }
    const bool crops = std::ranges::any_of(pads, [](const Extent& count) { return count.min() < 0; });
    return call.yield({call.input(0)}, [=](Name name, Tensors in) {
      const Tensor kept = crops ? ops::pad_by(name + ".cropped", in[0], crop) : in[0];
      return ops::pad_border(name, kept, padding.before, padding.after, border);
    });
  }
  if (has_value && (!call.is_constant(2) || std::abs(call.input_real(2)) >= 0x1p53)) {
    const Padding counts{fixed("pads", padding.before), fixed("pads", padding.after)};
    return call.yield({call.input(0), reshaped(call, call.input(2), {})},
                      [counts](Name name, Tensors in) { return ops::pad_with(name, in[0], counts, in[1]); });
  }
  if (has_value) padding.value = call.input_real(2);
  call.yield({call.input(0)}, [padding](Name name, Tensors in) { return ops::pad_by(name, in[0], padding); });
}

void center_crop_pad(Call& call) {
  const Extents sizes = bounded_extents("shape", call.input_extents(1), 0);
  const std::vector<int> axes = axes_or_first(call, call.integers("axes"), sizes.size());
  ops::Margins padding{Extents(call.rank(0)), Extents(call.rank(0))};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Extent growth = sizes[i] - call.shape(0)[axes[i]];
    padding.before[axes[i]] = max(growth, 0) / 2 - max(-growth, 0) / 2;
    padding.after[axes[i]] = growth - padding.before[axes[i]];
  }
  call.yield({call.input(0)}, [padding](Name name, Tensors in) { return ops::pad_by(name, in[0], padding); });
}

void expand(Call& call) {
  const Extents shape = bounded_extents("shape", counts_in(call, 1), 0);
  call.yield({call.match().fitted(call.input(0), shape)}, [shape](Name name, Tensors in) {
    return in[0].extents() == shape ? in[0] : ops::expand(name, in[0], shape);
  });
}

void tile(Call& call) {
  const Extents repeats = bounded_extents("repeats", counts_in(call, 1), 0);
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
  models::Matcher match = call.match();
  call.yield({match.in_blocks(match.in_blocks(call.input(0), 2, block), 3, block)}, [=](Name name, Tensors in) {
    if (!blocks_last) return ops::space_to_depth(name, in[0], block, 1);
    const Tensor deep = ops::space_to_depth(name + ".deep", in[0], block, 1);
    return ops::generate(name, deep.extents(), [&](std::vector<Expr> index) {
      index[1] = index[1] % (block * block) * in[0].extents()[1] + index[1] / (block * block);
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

ValueId reshaped(Call& call, ValueId value, const Extents& shape) {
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
      {"Reshape", 5, import_reshape},
      {"Flatten", 1, flatten},
      {"Squeeze", 1, squeeze, "constant axes"},
      {"Unsqueeze", 1, unsqueeze, "constant axes"},
      {"Transpose", 1, import_transpose},
      {"Concat", 4, import_concat},
      {"Split", 2, split},
      {"Slice", 1, slice, "constant axes and steps"},
      {"Pad", 2, import_pad},
      {"CenterCropPad", 18, center_crop_pad},
      {"Expand", 8, expand},
      {"Tile", 6, tile},
      {"DepthToSpace", 1, depth_to_space},
      {"SpaceToDepth", 1, space_to_depth},
  };
}

}  // namespace weft::onnx
