#include "dsl/ops/movement.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "dsl/ops/support.h"

namespace weft {
namespace {

using ops::generate;
using ops::refuse;

// `list` with one entry for each dimension of `input`.
Shape per_dimension(const std::string& name, const char* what, const Shape& list, const Tensor& input,
                    std::int64_t absent, const Location& where = {}) {
  if (list.empty()) return Shape(input.rank(), absent);
  if (list.size() != input.rank()) {
    refuse(name, fmt::format("has {} entries of {} for {}", list.size(), what, shape_text(input.shape())), where);
  }
  for (std::int64_t value : list) {
    if (value < -INT32_MAX || value > INT32_MAX) refuse(name, fmt::format("has a {} of {}", what, value), where);
  }
  return list;
}

Shape padded_shape(const std::string& name, const Tensor& input, const Shape& before, const Shape& after,
                   const Location& where = {}) {
  Shape shape = input.shape();
  for (int d = 0; d < input.rank(); ++d) {
    shape[d] += before[d] + after[d];
    if (shape[d] < 1)
      refuse(name, fmt::format("leaves nothing of dimension {} of {}", d, shape_text(input.shape())), where);
  }
  return shape;
}

Expr fold_into(const Expr& i, std::int64_t extent, ops::Border border) {
  if (extent == 1) return 0;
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
      !std::equal(input.shape().begin(), input.shape().begin() + batch_dims, indices.shape().begin())) {
    refuse(name, fmt::format("cannot share {} batch dimensions between {} and {}", batch_dims,
                             shape_text(input.shape()), shape_text(indices.shape())));
  }
}

void require_blocks(const std::string& name, const Tensor& input, std::int64_t block) {
  if (input.rank() != 4 || block < 1 || block > INT16_MAX) {
    refuse(name, fmt::format("cannot move blocks of {} in {}", block, shape_text(input.shape())));
  }
}

// The input position of each tap of an axis, as a function of the tap's place in the table.
Expr tap_position(const std::string& name, const ops::Taps& taps, std::int64_t extent, const Expr& place) {
  std::vector<double> positions = taps.positions;
  for (double& p : positions) p = p > 0 ? std::min(p, static_cast<double>(extent - 1)) : 0;
  // Enlarging by a whole factor needs no table, and leaves the read affine.
  const std::int64_t factor = std::max<std::int64_t>(std::ssize(positions) / extent, 1);
  bool repeats = true;
  for (std::int64_t i = 0; i < std::ssize(positions); ++i)
    repeats &= static_cast<std::int64_t>(positions[i]) == i / factor;
  if (repeats) return place / factor;
  return clamp(ops::lookup(fmt::format("{}.positions{}", name, taps.axis), i32, positions, place), 0, extent - 1);
}

}  // namespace

Tensor pad(const std::string& name, const Tensor& input, const Padding& padding, Location where) {
  const Shape before = per_dimension(name, "padding", padding.before, input, 0, where);
  const Shape after = per_dimension(name, "padding", padding.after, input, 0, where);
  const auto element = [&](std::vector<Expr> index) {
    Expr inside;
    const auto require = [&](const Expr& condition) { inside = inside.defined() ? inside && condition : condition; };
    for (int d = 0; d < input.rank(); ++d) {
      if (before[d] > 0) require(index[d] >= before[d]);
      if (after[d] > 0) require(index[d] < before[d] + input.shape()[d]);
      if (before[d] != 0) index[d] = index[d] - before[d];
    }
    const Expr value = input.at(index, where);
    return inside.defined() ? select(inside, value, ops::scalar(input.type(), padding.value)) : value;
  };
  return generate(name, padded_shape(name, input, before, after, where), element, where);
}

Tensor reshape(const std::string& name, const Tensor& input, Shape shape, Location where) {
  const std::int64_t count = element_count(input.shape());
  const std::string asked = shape_text(shape);
  if (const auto rest = std::ranges::find(shape, -1); rest != shape.end()) {
    *rest = 1;
    if (std::ranges::min(shape) > 0) *rest = count / element_count(shape);
  }
  if (std::ranges::any_of(shape, [](std::int64_t extent) { return extent < 0; }) || element_count(shape) != count) {
    refuse(name, fmt::format("cannot reshape {} to {}", shape_text(input.shape()), asked), where);
  }
  const auto element = [&](const std::vector<Expr>& index) {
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
    refuse(name, fmt::format("needs an order that lists each axis of {} once", shape_text(input.shape())), where);
  }
  Shape shape;
  for (int axis : axes) shape.push_back(input.shape()[axis]);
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
  Shape shape = inputs[0].shape();
  std::int64_t total = 0;
  for (const Tensor& input : inputs) {
    if (input.rank() == shape.size()) shape[axis] = input.shape()[axis];
    if (input.shape() != shape || input.type() != inputs[0].type()) {
      refuse(name,
             fmt::format("cannot join {} {} and {} {} along axis {}", shape_text(inputs[0].shape()),
                         to_string(inputs[0].type()), shape_text(input.shape()), to_string(input.type()), axis),
             where);
    }
    total += shape[axis];
  }
  shape[axis] = total;
  const auto element = [&](std::vector<Expr> index) {
    const Expr position = index[axis];
    Expr rest;
    std::int64_t end = total;
    for (auto input = inputs.rbegin(); input != inputs.rend(); ++input) {
      const std::int64_t begin = end - input->shape()[axis];
      if (begin == end) continue;
      index[axis] = begin == 0 ? position : position - begin;
      rest = rest.defined() ? select(position < end, input->at(index, where), rest) : input->at(index, where);
      end = begin;
    }
    return rest;
  };
  return generate(name, shape, element, where);
}

namespace ops {

Tensor slice(const std::string& name, const Tensor& input, const Shape& begin, const Shape& shape, const Shape& step) {
  const Shape first = per_dimension(name, "start", begin, input, 0);
  const Shape extents = per_dimension(name, "size", shape, input, 0);
  const Shape steps = per_dimension(name, "step", step, input, 1);
  for (int d = 0; d < input.rank(); ++d) {
    if (extents[d] < 1) refuse(name, fmt::format("takes nothing from dimension {}, and no tensor may be empty", d));
    const std::int64_t last = first[d] + (extents[d] - 1) * steps[d];
    if (std::min(first[d], last) < 0 || std::max(first[d], last) >= input.shape()[d]) {
      refuse(name, fmt::format("takes elements {} to {} from dimension {} of {}", first[d], last, d,
                               shape_text(input.shape())));
    }
  }
  return generate(name, extents, [&](std::vector<Expr> index) {
    for (int d = 0; d < input.rank(); ++d) {
      if (steps[d] != 1) index[d] = index[d] * steps[d];
      if (first[d] != 0) index[d] = index[d] + first[d];
    }
    return input.at(index);
  });
}

Tensor slice_axis(const std::string& name, const Tensor& input, int axis, std::int64_t begin, std::int64_t extent) {
  axis = resolve_axis(name, axis, input.rank());
  Shape first(input.rank()), shape = input.shape();
  first[axis] = begin;
  shape[axis] = extent;
  return slice(name, input, first, shape);
}

Tensor pad_border(const std::string& name, const Tensor& input, const Shape& before, const Shape& after,
                  Border border) {
  const Shape front = per_dimension(name, "padding", before, input, 0);
  const Shape back = per_dimension(name, "padding", after, input, 0);
  return generate(name, padded_shape(name, input, front, back), [&](std::vector<Expr> index) {
    for (int d = 0; d < input.rank(); ++d) {
      if (front[d] != 0 || back[d] != 0) index[d] = fold_into(index[d] - front[d], input.shape()[d], border);
    }
    return input.at(index);
  });
}

Tensor pad_with(const std::string& name, const Tensor& input, const Padding& padding, const Tensor& value) {
  const Tensor zeros = pad(name + ".zeros", input, padding);
  return generate(name, zeros.shape(), [&](const std::vector<Expr>& index) {
    Expr inside = true;
    for (int i = 0; i < input.rank(); ++i) {
      inside = inside && index[i] >= padding.before[i] && index[i] < padding.before[i] + input.shape()[i];
    }
    return select(inside, zeros.at(index), value.at(std::vector<Expr>(value.rank(), 0)));
  });
}

Tensor expand(const std::string& name, const Tensor& input, const Shape& shape) {
  return generate(name, broadcast_shape(name, {input.shape(), shape}),
                  [&](const std::vector<Expr>& index) { return broadcast_at(input, index); });
}

Tensor tile(const std::string& name, const Tensor& input, const Shape& repeats) {
  Shape shape = per_dimension(name, "repeat", repeats, input, 1);
  for (int d = 0; d < input.rank(); ++d) shape[d] *= input.shape()[d];
  return generate(name, shape, [&](std::vector<Expr> index) {
    for (int d = 0; d < input.rank(); ++d) index[d] = index[d] % input.shape()[d];
    return input.at(index);
  });
}

Expr gathered(const std::string& name, const Tensor& input, std::vector<Expr> index, int first, int count,
              const IndexRule& rule) {
  Expr inside = true;
  std::vector<std::string> ranges;
  for (int d = first; d < first + count; ++d) {
    const std::int64_t extent = input.shape()[d], least = rule.from_end ? -extent : 0;
    const Expr i = cast(bits_of(index[d].type()) < 32 || index[d].type() == i32 ? i32 : i64, index[d]);
    inside = inside && i >= least && i < extent;
    ranges.push_back(fmt::format("{} to {}", least, extent - 1));
    index[d] = cast(i32, clamp(rule.from_end ? select(i < 0, i + extent, i) : i, 0, extent - 1));
  }
  if (rule.op.empty()) return input.at(index);
  return require(inside, input.at(index), fmt::format("{} '{}' has an index outside {}", rule.op, name, join(ranges)));
}

Tensor gather(const std::string& name, const Tensor& input, const Tensor& indices, int axis, int batch_dims,
              const IndexRule& rule) {
  axis = resolve_axis(name, axis, input.rank());
  require_indices(name, input, indices, batch_dims, axis);
  Shape shape = input.shape();
  shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin() + batch_dims, indices.shape().end());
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
  const std::int64_t depth = indices.shape().back();
  if (batch_dims + depth > input.rank()) {
    refuse(name, fmt::format("has {} coordinates for {}", depth, shape_text(input.shape())));
  }
  Shape shape(indices.shape().begin(), indices.shape().end() - 1);
  shape.insert(shape.end(), input.shape().begin() + batch_dims + depth, input.shape().end());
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
  Shape shape = input.shape();
  if (shape[c] % (block * block) != 0)
    refuse(name, fmt::format("cannot make blocks of {} from {} channels", block, shape[c]));
  shape[y] *= block;
  shape[x] *= block;
  shape[c] /= block * block;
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
  Shape shape = input.shape();
  if (shape[y] % block != 0 || shape[x] % block != 0)
    refuse(name, fmt::format("cannot cut {} into blocks of {}", shape_text(shape), block));
  shape[y] /= block;
  shape[x] /= block;
  shape[c] *= block * block;
  return generate(name, shape, [&](std::vector<Expr> index) {
    const Expr place = index[c] / input.shape()[c];
    index[y] = index[y] * block + place / block;
    index[x] = index[x] * block + place % block;
    index[c] = index[c] % input.shape()[c];
    return input.at(index);
  });
}

Tensor resample(const std::string& name, const Tensor& input, const std::vector<Taps>& taps) {
  Shape shape = input.shape();
  for (const Taps& t : taps) {
    shape.at(t.axis) = std::ssize(t.positions) / t.count;
    if (!t.weights.empty() && !is_float(input.type()))
      refuse(name, "interpolates floats, not " + to_string(input.type()));
  }
  return generate(name, shape, [&](const std::vector<Expr>& index) {
    struct Term {
      std::vector<Expr> index;
      Expr weight;
    };
    std::vector<Term> terms{{index}};
    std::vector<Axis> reduced;
    for (const Taps& t : taps) {
      // Two taps are written out, which keeps bilinear resizing free of reductions.
      std::vector<Expr> choices{0, 1};
      choices.resize(std::min(t.count, 2));
      if (t.count > 2) choices = {reduced.emplace_back(fmt::format("k{}", t.axis), t.count)};
      std::vector<Term> next;
      for (const Expr& choice : choices) {
        const Expr place = index[t.axis] * t.count + choice;
        const Expr position = tap_position(name, t, input.shape()[t.axis], place);
        const Expr weight =
            t.weights.empty() ? Expr() : lookup(fmt::format("{}.weights{}", name, t.axis), f32, t.weights, place);
        for (Term term : terms) {
          term.index[t.axis] = position;
          if (weight.defined()) term.weight = term.weight.defined() ? term.weight * weight : weight;
          next.push_back(std::move(term));
        }
      }
      terms = std::move(next);
    }
    if (!terms[0].weight.defined()) return input.at(terms[0].index);
    Expr total;
    for (const Term& term : terms) {
      const Expr part = widen(input.at(term.index)) * term.weight;
      total = total.defined() ? total + part : part;
    }
    return cast(input.type(), reduced.empty() ? total : sum(reduced, total));
  });
}

}  // namespace ops
}  // namespace weft
