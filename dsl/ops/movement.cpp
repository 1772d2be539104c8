#include "dsl/ops/movement.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "dsl/ops/support.h"

namespace weft {
namespace {

using ops::extents_text;
using ops::generate;
using ops::refuse;

// `list` with one entry for each dimension of `input`.
Extents per_dimension(const std::string& name, const char* what, const Extents& list, const Tensor& input,
                      std::int64_t absent, const Location& where = {}) {
  if (list.empty()) return Extents(input.rank(), Extent(absent));
  if (list.size() != input.rank()) {
    refuse(name, fmt::format("has {} entries of {} for {}", list.size(), what, extents_text(input.extents())), where);
  }
  for (const Extent& value : list) {
    if (value.min() < -INT32_MAX || value.max() > INT32_MAX)
      refuse(name, fmt::format("has a {} of {}", what, to_string(value)), where);
  }
  return list;
}

Extents padded_shape(const std::string& name, const Tensor& input, const Extents& before, const Extents& after,
                     const Location& where = {}) {
  Extents shape = input.extents();
  for (int d = 0; d < input.rank(); ++d) {
    const Extent padded = shape[d] + before[d] + after[d];
    if (padded.max() < 0 && !shape[d].is(0))
      refuse(name, fmt::format("removes more than all of dimension {} of {}", d, extents_text(input.extents())), where);
    shape[d] = max(padded, 0);
  }
  return shape;
}

// The index in `from` of the element at `index` in `to`. Runs of dimensions with equal products are reshaped apart, so
// that only a run which merges a length into an inner place divides by it.
std::vector<Expr> reshaped_index(const Extents& from, const Extents& to, const std::vector<Expr>& index) {
  std::vector<Expr> source(from.size(), ops::scalar(i32, 0));
  const auto count = [](const Extents& shape, std::size_t first, std::size_t end) {
    return ir::product_of(Extents(shape.data() + first, shape.data() + end));
  };
  std::size_t from_first = 0, to_first = 0;
  for (std::size_t from_end = 1; from_end <= from.size(); ++from_end) {
    const Extent run = count(from, from_first, from_end);
    std::size_t to_end = to_first;
    while (to_end <= to.size() && !count(to, to_first, to_end).is(run)) ++to_end;
    if (to_end > to.size()) continue;
    const Type type = run.max() > INT32_MAX ? i64 : i32;
    Expr position;
    for (std::size_t d = to_first; d < to_end; ++d) {
      if (to[d].is(1)) continue;
      const Expr digit = cast(type, index[d]);
      position = position.defined() ? position * ir::as_operand(to[d], type) + digit : digit;
    }
    for (std::size_t d = from_first; d < from_end; ++d) {
      if (from[d].is(1)) continue;
      const Extent stride = count(from, d + 1, from_end);
      source[d] = stride.is(1) ? position : position / ir::as_operand(stride, type);
      if (d > from_first) source[d] = source[d] % ir::as_operand(from[d], type);
    }
    from_first = from_end;
    to_first = to_end;
  }
  return source;
}

Expr fold_into(const Expr& i, const Extent& extent, ops::Border border) {
  if (extent.max() <= 1) return 0;
  switch (border) {
    case ops::Border::edge: return clamp(i, 0, extent - 1);
    case ops::Border::reflect: return min(i % (2 * extent - 2), -i % (2 * extent - 2));
    case ops::Border::symmetric: return min(i % (2 * extent), (-1 - i) % (2 * extent));
    case ops::Border::wrap: break;
  }
  return i % extent;
}

void require_indices(const std::string& name, const Tensor& input, const Tensor& indices, int batch_dims, int most) {
  if (!is_integer(indices.type())) refuse(name, "takes integer indices, not " + to_string(indices.type()));
  if (batch_dims < 0 || batch_dims > std::min({most, input.rank(), indices.rank()}) ||
      !std::equal(input.extents().begin(), input.extents().begin() + batch_dims, indices.extents().begin(),
                  std::mem_fn(&Extent::is))) {
    refuse(name, fmt::format("cannot share {} batch dimensions between {} and {}", batch_dims,
                             extents_text(input.extents()), extents_text(indices.extents())));
  }
}

void require_blocks(const std::string& name, const Tensor& input, std::int64_t block) {
  if (input.rank() != 4 || block < 1 || block > INT16_MAX) {
    refuse(name, fmt::format("cannot move blocks of {} in {}", block, extents_text(input.extents())));
  }
}

}  // namespace

Tensor pad(const std::string& name, const Tensor& input, const Padding& padding, Location where) {
  return ops::pad_by(name, input, {padding.before, padding.after, padding.value}, where);
}

Tensor ops::pad_by(const std::string& name, const Tensor& input, const Margins& padding, const Location& where) {
  const Extents before = per_dimension(name, "padding", padding.before, input, 0, where);
  const Extents after = per_dimension(name, "padding", padding.after, input, 0, where);
  const auto element = [&](std::vector<Expr> index) {
    Expr inside;
    const auto require = [&](const Expr& condition) { inside = inside.defined() ? inside && condition : condition; };
    for (int d = 0; d < input.rank(); ++d) {
      if (before[d].max() > 0) require(index[d] >= before[d]);
      if (after[d].max() > 0) require(index[d] < before[d] + input.extents()[d]);
      if (!before[d].is(0)) index[d] = index[d] - before[d];
    }
    const Expr value = input.at(index, where);
    return inside.defined() ? select(inside, value, ops::scalar(input.type(), padding.value)) : value;
  };
  return generate(name, padded_shape(name, input, before, after, where), element, where);
}

Tensor reshape(const std::string& name, const Tensor& input, Extents shape, Location where) {
  const Extent total = ir::product_of(input.extents());
  const std::string asked = extents_text(shape);
  const auto is_negative = [](const Extent& extent) { return extent.min() < 0; };
  const auto rest = std::ranges::find_if(shape, [](const Extent& extent) { return extent.is(-1); });
  if (rest != shape.end()) {
    *rest = 1;
    if (std::ranges::none_of(shape, is_negative)) *rest = ir::exact_quotient(total, ir::product_of(shape)).value_or(-1);
  }
  if (std::ranges::any_of(shape, is_negative) || !ir::product_of(shape).is(total)) {
    refuse(name, fmt::format("cannot reshape {} to {}", extents_text(input.extents()), asked), where);
  }
  const std::int64_t count = total.max();
  const auto element = [&](const std::vector<Expr>& index) {
    if (count == 0) return ops::scalar(input.type(), 0);
    if (!total.is_static()) return input.at(reshaped_index(input.extents(), shape, index), where);
    const Type type = count > INT32_MAX ? i64 : i32;
    Expr position = ops::scalar(type, 0);
    for (std::size_t d = 0; d < shape.size(); ++d) position = position * shape[d] + cast(type, index[d]);
    std::vector<Expr> source(input.rank());
    std::int64_t stride = 1;
    for (int d = input.rank() - 1; d >= 0; stride *= input.shape()[d--])
      source[d] = position / stride % input.shape()[d];
    return input.at(source, where);
  };
  return generate(name, shape, element, where);
}

Tensor transpose(const std::string& name, const Tensor& input, const std::vector<int>& order, Location where) {
  std::vector<int> axes;
  for (int axis : order) axes.push_back(ops::resolve_axis(name, axis, input.rank(), where));
  std::vector<int> all(input.rank());
  std::iota(all.begin(), all.end(), 0);
  if (!std::ranges::is_permutation(axes, all)) {
    refuse(name, fmt::format("needs an order that lists each axis of {} once", extents_text(input.extents())), where);
  }
  Extents shape;
  for (int axis : axes) shape.push_back(input.extents()[axis]);
  const auto element = [&](const std::vector<Expr>& index) {
    std::vector<Expr> source(index.size());
    for (std::size_t d = 0; d < index.size(); ++d) source[axes[d]] = index[d];
    return input.at(source, where);
  };
  return generate(name, shape, element, where);
}

Tensor concat(const std::string& name, const std::vector<Tensor>& inputs, int axis, Location where) {
  if (inputs.empty()) refuse(name, "has no inputs", where);
  axis = ops::resolve_axis(name, axis, inputs[0].rank(), where);
  Extents shape = inputs[0].extents();
  Extent total;
  for (const Tensor& input : inputs) {
    if (input.rank() == shape.size()) shape[axis] = input.extents()[axis];
    if (input.extents() != shape || input.type() != inputs[0].type()) {
      refuse(name,
             fmt::format("cannot join {} {} and {} {} along axis {}", extents_text(inputs[0].extents()),
                         to_string(inputs[0].type()), extents_text(input.extents()), to_string(input.type()), axis),
             where);
    }
    total = total + shape[axis];
  }
  shape[axis] = total;
  const auto element = [&](std::vector<Expr> index) {
    const Expr position = index[axis];
    Expr rest;
    Extent end = total;
    for (auto input = inputs.rbegin(); input != inputs.rend(); ++input) {
      const Extent begin = end - input->extents()[axis];
      if (begin.is(end)) continue;
      index[axis] = begin.is(0) ? position : position - begin;
      rest = rest.defined() ? select(position < end, input->at(index, where), rest) : input->at(index, where);
      end = begin;
    }
    return rest.defined() ? rest : ops::scalar(inputs[0].type(), 0);
  };
  return generate(name, shape, element, where);
}

namespace ops {

Expr unless_empty(const Tensor& input, int first, int end, const Expr& value) {
  std::vector<Expr> filled;
  for (int d = first; d < end; ++d) {
    if (input.extents()[d].min() == 0) filled.push_back(input.extents()[d] > 0);
  }
  return select(ir::all_of(filled), value, scalar(value.type(), 0));
}

Tensor slice(const std::string& name, const Tensor& input, const Extents& begin, const Extents& shape,
             const Shape& step) {
  const Extents first = per_dimension(name, "start", begin, input, 0);
  const Extents extents = per_dimension(name, "size", shape, input, 0);
  const Shape steps = per_dimension(name, "step", step, input, 1).max();
  for (int d = 0; d < input.rank(); ++d) {
    if (extents[d].min() < 0)
      refuse(name, fmt::format("takes {} elements from dimension {}, which may be negative", to_string(extents[d]), d));
    if (extents[d].min() == 0) continue;
    // What is outside at only some lengths is left to the proof of bounds.
    const Extent last = first[d] + (extents[d] - 1) * steps[d];
    if (min(first[d], last).max() < 0 || ir::always_at_most(input.extents()[d], max(first[d], last))) {
      refuse(name, fmt::format("takes elements {} to {} from dimension {} of {}", to_string(first[d]), to_string(last),
                               d, extents_text(input.extents())));
    }
  }
  return generate(name, extents, [&](std::vector<Expr> index) {
    for (int d = 0; d < input.rank(); ++d) {
      if (steps[d] != 1) index[d] = index[d] * steps[d];
      if (!first[d].is(0)) index[d] = index[d] + first[d];
    }
    return input.at(index);
  });
}

Tensor slice_axis(const std::string& name, const Tensor& input, int axis, const Extent& begin, const Extent& extent) {
  axis = resolve_axis(name, axis, input.rank());
  Extents first(input.rank()), shape = input.extents();
  first[axis] = begin;
  shape[axis] = extent;
  return slice(name, input, first, shape);
}

Tensor pad_border(const std::string& name, const Tensor& input, const Extents& before, const Extents& after,
                  Border border) {
  const Extents front = per_dimension(name, "padding", before, input, 0);
  const Extents back = per_dimension(name, "padding", after, input, 0);
  return generate(name, padded_shape(name, input, front, back), [&](std::vector<Expr> index) {
    for (int d = 0; d < input.rank(); ++d) {
      if (!front[d].is(0) || !back[d].is(0)) index[d] = fold_into(index[d] - front[d], input.extents()[d], border);
    }
    Expr value = input.at(index);
    for (int d = 0; d < input.rank(); ++d) {
      if (front[d].max() > 0 || back[d].max() > 0) value = unless_empty(input, d, d + 1, value);
    }
    return value;
  });
}

Tensor pad_with(const std::string& name, const Tensor& input, const Padding& padding, const Tensor& value) {
  const Tensor zeros = pad(name + ".zeros", input, padding);
  return generate(name, zeros.extents(), [&](const std::vector<Expr>& index) {
    Expr inside = true;
    for (int i = 0; i < input.rank(); ++i) {
      inside = inside && index[i] >= padding.before[i] && index[i] < padding.before[i] + input.extents()[i];
    }
    return select(inside, zeros.at(index), value.at(std::vector<Expr>(value.rank(), 0)));
  });
}

Tensor expand(const std::string& name, const Tensor& input, const Extents& shape) {
  return generate(name, broadcast_extents(name, {input.extents(), shape}),
                  [&](const std::vector<Expr>& index) { return broadcast_at(input, index); });
}

Tensor tile(const std::string& name, const Tensor& input, const Extents& repeats) {
  Extents shape = per_dimension(name, "repeat", repeats, input, 1);
  for (int d = 0; d < input.rank(); ++d) shape[d] = shape[d] * input.extents()[d];
  return generate(name, shape, [&](std::vector<Expr> index) {
    for (int d = 0; d < input.rank(); ++d) {
      const Extent& extent = input.extents()[d];
      if (extent.is_static() || !extent.is(shape[d])) index[d] = index[d] % extent;
    }
    return input.at(index);
  });
}

Expr gathered(const std::string& name, const Tensor& input, std::vector<Expr> index, int first, int count,
              const IndexRule& rule) {
  Expr inside = true;
  std::vector<std::string> ranges;
  for (int d = first; d < first + count; ++d) {
    const Extent extent = input.extents()[d], least = rule.from_end ? -extent : 0;
    const Expr i = cast(bits_of(index[d].type()) < 32 || index[d].type() == i32 ? i32 : i64, index[d]);
    const auto beside = [&](const Extent& bound) { return ir::as_operand(bound, i.type()); };
    inside = inside && i >= beside(least) && i < beside(extent);
    ranges.push_back(fmt::format("{} to {}", to_string(least), to_string(extent - 1)));
    index[d] = cast(i32, clamp(rule.from_end ? select(i < 0, i + beside(extent), i) : i, 0, beside(extent - 1)));
  }
  const Expr value = unless_empty(input, first, first + count, input.at(index));
  return rule.op.empty()
             ? value
             : require(inside, value, fmt::format("{} '{}' has an index outside {}", rule.op, name, join(ranges)));
}

Tensor gather(const std::string& name, const Tensor& input, const Tensor& indices, int axis, int batch_dims,
              const IndexRule& rule) {
  axis = resolve_axis(name, axis, input.rank());
  require_indices(name, input, indices, batch_dims, axis);
  Extents shape = input.extents();
  shape.insert(shape.erase(shape.begin() + axis), indices.extents().begin() + batch_dims, indices.extents().end());
  return generate(name, shape, [&](std::vector<Expr> index) {
    const auto first = index.begin() + axis, last = first + (indices.rank() - batch_dims);
    std::vector<Expr> place(index.begin(), index.begin() + batch_dims);
    place.insert(place.end(), first, last);
    index.insert(index.erase(first, last), indices.at(place));
    return gathered(name, input, index, axis, 1, rule);
  });
}

Tensor gather_nd(const std::string& name, const Tensor& input, const Tensor& indices, int batch_dims,
                 const IndexRule& rule) {
  require_indices(name, input, indices, batch_dims, indices.rank() - 1);
  const std::int64_t depth = static_extent(name, indices, indices.rank() - 1);
  if (batch_dims + depth > input.rank()) {
    refuse(name, fmt::format("has {} coordinates for {}", depth, extents_text(input.extents())));
  }
  Extents shape(indices.extents().begin(), indices.extents().end() - 1);
  shape.insert(shape.end(), input.extents().begin() + batch_dims + depth, input.extents().end());
  return generate(name, shape, [&](const std::vector<Expr>& index) {
    const auto rest = index.begin() + indices.rank() - 1;
    std::vector<Expr> source(index.begin(), index.begin() + batch_dims);
    for (int i = 0; i < depth; ++i) {
      std::vector<Expr> place(index.begin(), rest);
      place.emplace_back(i);
      source.push_back(indices.at(place));
    }
    source.insert(source.end(), rest, index.end());
    return gathered(name, input, source, batch_dims, static_cast<int>(depth), rule);
  });
}

Tensor depth_to_space(const std::string& name, const Tensor& input, std::int64_t block, int channel_axis,
                      bool blocks_last) {
  require_blocks(name, input, block);
  const int y = channel_axis == 1 ? 2 : 1, x = y + 1, c = channel_axis;
  Extents shape = input.extents();
  if (!(shape[c] % (block * block)).is(0))
    refuse(name, fmt::format("cannot make blocks of {} from {} channels", block, to_string(shape[c])));
  shape[y] = shape[y] * block;
  shape[x] = shape[x] * block;
  shape[c] = shape[c] / (block * block);
  return generate(name, shape, [&](std::vector<Expr> index) {
    const Expr place = index[y] % block * block + index[x] % block;
    index[c] = blocks_last ? index[c] * (block * block) + place : place * shape[c] + index[c];
    index[y] = index[y] / block;
    index[x] = index[x] / block;
    return input.at(index);
  });
}

Tensor space_to_depth(const std::string& name, const Tensor& input, std::int64_t block, int channel_axis) {
  require_blocks(name, input, block);
  const int y = channel_axis == 1 ? 2 : 1, x = y + 1, c = channel_axis;
  Extents shape = input.extents();
  if (!(shape[y] % block).is(0) || !(shape[x] % block).is(0))
    refuse(name, fmt::format("cannot cut {} into blocks of {}", extents_text(shape), block));
  shape[y] = shape[y] / block;
  shape[x] = shape[x] / block;
  shape[c] = shape[c] * (block * block);
  return generate(name, shape, [&](std::vector<Expr> index) {
    const Expr place = index[c] / input.extents()[c];
    index[y] = index[y] * block + place / block;
    index[x] = index[x] * block + place % block;
    index[c] = index[c] % input.extents()[c];
    return input.at(index);
  });
}

}  // namespace ops
}  // namespace weft
