// Operators whose results depend on constants and shapes alone.

#include <algorithm>
#include <cmath>

#include "models/folding.h"
#include "models/nodes.h"
#include "models/tflite/call.h"

namespace weft::tflite {
namespace {

void define_list(Call& call, const Shape& shape, const Extents& elements) {
  call.define([=, type = call.output_type()](const std::string& name,
                                             const Inputs&) { return models::list_of(name, type, shape, elements); },
              {});
}

// Its bounds depend on lengths or on data, and all three operands are whole numbers.
void symbolic_range(Call& call) {
  const auto whole = [&](int i) -> Extent {
    if (!call.input(i).constant || !is_float(call.input(i).type)) return call.extents(i, 1)[0];
    const double number = call.number(i);
    if (!(std::abs(number) <= INT32_MAX) || number != std::floor(number))
      unsupported(fmt::format("a range that depends on lengths needs whole numbers, not {}", number));
    return static_cast<std::int64_t>(number);
  };
  const Extent start = whole(0), step = whole(2);
  if (!step.is_static() || step.is(0) || std::abs(step.max() / 2) > INT32_MAX / 2)
    unsupported("it has a step of " + to_string(step));
  call.define_generated({models::steps_between(start, whole(1), step.max())},
                        [=, type = call.output_type()](const std::vector<Expr>& i) {
                          return cast(type, cast(i64, start) + cast(i64, i[0]) * step);
                        });
}

// Apart from the range of floats, since a double cannot hold every i64.
void integer_range(Call& call) {
  const std::int64_t start = call.integers(0, 1)[0], limit = call.integers(1, 1)[0], step = call.integers(2, 1)[0];
  const std::uint64_t count = models::range_length(start, limit, step);
  if ((count < 1 && (start != limit || step == 0)) || count > INT32_MAX)
    unsupported(fmt::format("it has {} elements", count));
  call.define_generated({static_cast<std::int64_t>(count)}, [=, type = call.output_type()](const std::vector<Expr>& i) {
    return cast(type, start) + cast(type, i[0]) * cast(type, step);
  });
}

void range(Call& call) {
  if (!call.input(0).constant || !call.input(1).constant) return symbolic_range(call);
  if (!is_float(call.output_type())) return integer_range(call);
  const double start = call.number(0), step = call.number(2);
  const Type type = call.output_type();
  const double steps = (call.number(1) - start) / step;
  const double count =
      std::ceil(type == f32 ? static_cast<float>(call.number(1) - start) / static_cast<float>(step) : steps);
  if (!(steps >= 0 && count <= INT32_MAX)) unsupported(fmt::format("it has {} elements", count));
  call.define_generated({static_cast<std::int64_t>(count)}, [=](const std::vector<Expr>& i) {
    return ops::scalar(type, start) + cast(type, i[0]) * ops::scalar(type, step);
  });
}

void broadcast_arguments(Call& call) {
  Extents a = call.extents(0), b = call.extents(1);
  for (std::size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    Extent &x = a[a.size() - back], &y = b[b.size() - back];
    if (!x.is_static() && !y.is_static()) x = y = call.match().same(x, y);
  }
  const Extents shape = ops::broadcast_extents(call.output_name(), {a, b});
  define_list(call, {std::ssize(shape)}, shape);
}

// The converter multiplies an einsum's free extents with it.
void segment_product(Call& call) {
  const Shape segments = call.integers(1), size{std::ssize(segments)};
  const std::int64_t count = call.integers(2, 1)[0];
  if (call.fixed_shape(0) != size || call.rank(1) != 1)
    unsupported("it takes only a list, with a segment for each entry");
  if (count < 0 || std::ranges::any_of(segments, [&](std::int64_t segment) { return segment >= count; }))
    unsupported(fmt::format("it needs more than its {} segments", count));
  const models::Definition definition = [count](const std::string& name, const Inputs& in) {
    return ops::generate(name, {count}, [&](const std::vector<Expr>& i) {
      const Axis k{"k", in[0].extents()[0]};
      return product({k}, select(cast(i32, in[1](k)) == i[0], in[0](k), 1));
    });
  };
  call.define(definition, {0, 1});
}

void zeros_like(Call& call) {
  call.define_generated(call.shape(0), [type = call.output_type()](const auto&) { return ops::scalar(type, 0); });
}

using enum BuiltinOperator;

constexpr Builtin builtins[] = {
    {BROADCAST_ARGS, 1, broadcast_arguments},
    {RANGE, 2, range},
    {RANK, 1, [](Call& c) { define_list(c, {}, {c.rank(0)}); }},
    {SHAPE, 1, [](Call& c) { define_list(c, {c.rank(0)}, c.shape(0)); }},
    {UNSORTED_SEGMENT_PROD, 1, segment_product, "lists, with constant segments"},
    {ZEROS_LIKE, 1, zeros_like},
};

}  // namespace

std::span<const Builtin> shape_builtins() { return builtins; }

}  // namespace weft::tflite
