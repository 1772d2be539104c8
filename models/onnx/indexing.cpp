// Operators that choose elements by the values of other tensors.

#include <algorithm>
#include <utility>

#include "dsl/ops/movement.h"
#include "dsl/ops/scalar.h"
#include "models/onnx/operators.h"

namespace weft::onnx {
namespace {

/// A constant index, counted from the front.
std::int64_t resolve_index(std::int64_t index, std::int64_t extent) {
  if (index < -extent || index >= extent) unsupported("its index {} is outside an extent of {}", index, extent);
  return index < 0 ? index + extent : index;
}

/// The elements of input 1 if it is a constant. Each is an index into the next of `extents`, in turn.
Shape constant_indices(Call& call, const Shape& extents) {
  if (!call.is_constant(1) || extents.empty()) return {};
  Shape indices = call.input_integers(1);
  for (std::size_t i = 0; i < indices.size(); ++i) indices[i] = resolve_index(indices[i], extents[i % extents.size()]);
  return indices;
}

/// Constant indices are checked when importing, and cost the run nothing.
ops::IndexRule index_rule(Call& call, const char* op) { return {call.is_constant(1) ? "" : op}; }

void gather(Call& call) {
  const int axis = call.axis(call.rank(0), 0);
  Shape shape = call.shape(0);
  const Shape indices = constant_indices(call, {shape[axis]});
  const Shape picked = call.shape(1);
  shape.insert(shape.erase(shape.begin() + axis), picked.begin(), picked.end());
  if (element_count(shape) == 0) return call.yield(call.constant({call.type(0), shape}));
  if (indices.size() == 1) {
    return call.yield({call.input(0)}, [=](Name name, Tensors in) {
      return reshape(name, ops::slice_axis(name + ".slice", in[0], axis, indices[0], 1), shape);
    });
  }
  call.yield({call.input(0), call.input(1)}, [axis, rule = index_rule(call, "Gather")](Name name, Tensors in) {
    return ops::gather(name, in[0], in[1], axis, 0, rule);
  });
}

/// The axis of GatherElements or ScatterElements.
int element_axis(Call& call) {
  const int axis = call.axis(call.rank(0), 0);
  bool fits = call.rank(1) == call.rank(0) && is_integer(call.type(1));
  for (int i = 0; fits && i < call.rank(0); ++i) fits = i == axis || call.shape(1)[i] <= call.shape(0)[i];
  if (!fits)
    unsupported("its indices of {} do not fit data of {}", shape_text(call.shape(1)), shape_text(call.shape(0)));
  return axis;
}

void gather_elements(Call& call) {
  const int axis = element_axis(call);
  constant_indices(call, {call.shape(0)[axis]});
  call.yield({call.input(0), call.input(1)}, [axis, rule = index_rule(call, "GatherElements")](Name name, Tensors in) {
    return ops::generate(name, in[1].shape(), [&](std::vector<Expr> index) {
      index[axis] = in[1].at(index);
      return ops::gathered(name, in[0], index, axis, 1, rule);
    });
  });
}

/// The extents that the coordinates in input 1 index, after `batch_dims`.
Shape indexed_extents(Call& call, std::int64_t batch_dims) {
  const Shape shape = call.shape(0);
  if (call.rank(1) == 0 || batch_dims < 0 || call.shape(1).back() > call.rank(0) - batch_dims) {
    unsupported("its indices of {} do not fit data of {}", shape_text(call.shape(1)), shape_text(shape));
  }
  return {shape.begin() + batch_dims, shape.begin() + batch_dims + call.shape(1).back()};
}

void gather_nd(Call& call) {
  const std::int64_t batch_dims = call.integer("batch_dims", 0);
  constant_indices(call, indexed_extents(call, batch_dims));
  call.yield({call.input(0), call.input(1)}, [batch_dims, rule = index_rule(call, "GatherND")](Name name, Tensors in) {
    return ops::gather_nd(name, in[0], in[1], static_cast<int>(batch_dims), rule);
  });
}

/// Scatters by gathering: a table says which of the updates, if any, replaces each slice of the data. `places` holds
/// the row-major position in `slices` of each update.
void yield_scattered(Call& call, const Shape& slices, const Shape& places) {
  call.choice("reduction", {"none"});
  const std::int64_t count = bounded("data", {element_count(slices)}, 1)[0];
  const std::int64_t updates = std::ssize(places);
  if (updates == 0) return call.yield(call.input(0));
  Buffer table{i32, slices};
  for (std::int64_t i = 0; i < count; ++i) table.set(i, -1);
  for (std::int64_t i = 0; i < updates; ++i) table.set(places[i], static_cast<double>(i));

  Shape rows = call.shape(0);
  rows.insert(rows.erase(rows.begin(), rows.begin() + std::ssize(slices)), updates);
  const std::vector<ValueId> inputs{call.input(0), call.constant(std::move(table)),
                                    reshaped(call, call.input(2), rows)};
  call.yield(inputs, [updates](Name name, Tensors in) {
    return ops::generate(name, in[0].shape(), [&](const std::vector<Expr>& index) {
      const auto cut = index.begin() + in[1].rank();
      const Expr source = in[1].at({index.begin(), cut});
      std::vector<Expr> update{clamp(source, 0, updates - 1)};
      update.insert(update.end(), cut, index.end());
      return select(source < 0, in[0].at(index), in[2].at(update));
    });
  });
}

void scatter_nd(Call& call) {
  const Shape slices = indexed_extents(call, 0);
  if (slices.empty()) unsupported("its indices have no coordinates");
  const Shape indices = call.input_integers(1);
  Shape places(indices.size() / slices.size());
  for (std::size_t i = 0; i < indices.size(); ++i) {
    const std::int64_t extent = slices[i % slices.size()];
    places[i / slices.size()] = places[i / slices.size()] * extent + resolve_index(indices[i], extent);
  }
  yield_scattered(call, slices, places);
}

void scatter_elements(Call& call) {
  const int axis = element_axis(call);
  const Shape shape = call.shape(0);
  const Shape extents = call.shape(1);
  Shape places = call.input_integers(1);
  for (std::int64_t i = 0; i < std::ssize(places); ++i) {
    std::int64_t rest = i;
    std::int64_t place = 0;
    std::int64_t stride = 1;
    for (int d = call.rank(0) - 1; d >= 0; --d) {
      place += stride * (d == axis ? resolve_index(places[i], shape[d]) : rest % extents[d]);
      stride *= shape[d];
      rest /= extents[d];
    }
    places[i] = place;
  }
  yield_scattered(call, shape, places);
}

void one_hot(Call& call) {
  const double given = call.input_real(1);
  if (!(given >= 1 && given <= INT32_MAX)) unsupported("its depth of {} is out of range", given);
  const auto depth = static_cast<std::int64_t>(given);
  const int axis = call.axis(call.rank(0) + 1, -1);
  const bool wraps = call.opset() >= 11;
  call.yield({call.input(0), reshaped(call, call.input(2), {2})}, [=](Name name, Tensors in) {
    Shape shape = in[0].shape();
    shape.insert(shape.begin() + axis, depth);
    return ops::generate(name, shape, [&](std::vector<Expr> index) {
      const Expr position = cast(i64, index[axis]);
      index.erase(index.begin() + axis);
      const Expr hot = cast(i64, in[0].at(index));
      return select(hot == position || (Expr{wraps} && hot + depth == position), in[1](1), in[1](0));
    });
  });
}

void triangle(Call& call) {
  if (call.rank(0) < 2) unsupported("its input has fewer than two dimensions");
  const ValueId diagonal = call.has_input(1) ? reshaped(call, call.input(1), {}) : call.constant({i64, {}});
  call.yield({call.input(0), diagonal}, [upper = call.flag("upper", true)](Name name, Tensors in) {
    return ops::generate(name, in[0].shape(), [&](const std::vector<Expr>& index) {
      const Expr offset = cast(i64, index.back() - index[index.size() - 2]);
      return select(upper ? offset >= in[1]() : offset <= in[1](), in[0].at(index), ops::scalar(in[0].type(), 0));
    });
  });
}

/// Ranks each element by counting those that beat it, which takes time quadratic in the axis but needs no sort.
std::vector<Tensor> define_top_k(Name name, const Tensor& input, int axis, std::int64_t k, bool largest) {
  const std::int64_t extent = input.shape()[axis];
  const Tensor ranks = ops::generate(name + ".ranks", input.shape(), [&](std::vector<Expr> index) {
    const Axis rival{"rival", extent};
    const Expr position = index[axis];
    const Expr mine = input.at(index);
    index[axis] = rival;
    const Expr theirs = input.at(index);
    const Expr wins = largest ? ops::ranks_above(theirs, mine) : ops::ranks_above(mine, theirs);
    const Expr loses = largest ? ops::ranks_above(mine, theirs) : ops::ranks_above(theirs, mine);
    return sum({rival}, cast(i32, wins || (!loses && rival < position)));
  });
  Shape shape = input.shape();
  shape[axis] = k;
  const Tensor positions = ops::generate(name + ".positions", shape, [&](std::vector<Expr> index) {
    const Axis candidate{"candidate", extent};
    const Expr rank = std::exchange(index[axis], candidate);
    return sum({candidate}, select(ranks.at(index) == rank, candidate, 0));
  });
  const Tensor values = ops::generate(name, shape, [&](std::vector<Expr> index) {
    index[axis] = clamp(positions.at(index), 0, extent - 1);
    return input.at(index);
  });
  return {values, ops::convert(name + ".indices", positions, i64)};
}

void top_k(Call& call) {
  call.ignore({"sorted"});
  const int axis = call.axis(call.rank(0), -1);
  const std::int64_t k = call.opset() < 10 ? call.integer("k") : call.input_integer(1);
  if (k < 1 || k > call.shape(0)[axis]) unsupported("it asks for {} of {} elements", k, call.shape(0)[axis]);
  const auto definition = [=, largest = call.flag("largest", true)](Name name, Tensors in) {
    return define_top_k(name, in[0], axis, k, largest);
  };
  for (const ValueId output : call.steps("top", {call.input(0)}, definition, 2)) call.yield(output);
}

}  // namespace

Operators indexing_operators() {
  constexpr const char* scatters = "constant indices; no reduction";
  return {
      {"Gather", 1, gather},
      {"GatherElements", 11, gather_elements},
      {"GatherND", 11, gather_nd},
      {"Scatter", 9, scatter_elements, scatters},
      {"ScatterElements", 11, scatter_elements, scatters},
      {"ScatterND", 11, scatter_nd, scatters},
      {"OneHot", 9, one_hot, "constant depth"},
      {"Trilu", 14, triangle},
      {"TopK", 1, top_k, "constant k; time is quadratic in the axis"},
  };
}

}  // namespace weft::onnx
