#include "tests/property/random_pipeline.h"

#include <algorithm>

#include "dsl/error.h"
#include "dsl/ir.h"
#include "dsl/ops/reduction.h"

namespace weft::testing {
namespace {

constexpr int largest_input = 4;

std::string braced(const Shape& shape) {
  std::vector<std::string> items;
  for (const std::int64_t extent : shape) items.push_back(std::to_string(extent));
  return "{" + join(items) + "}";
}

struct Value {
  Tensor tensor;
  std::int64_t magnitude = largest_input;  // bounds its elements
  std::int64_t work = 1;                   // loads for one element
};

/// A stage's body. `cpp` is needed only where `to_string` does not give C++.
struct Body {
  Expr value;
  std::int64_t magnitude;
  std::int64_t work;
  std::string cpp;
};

class Generator {
 public:
  Generator(Random& random, std::int64_t scale)
      : random_(random), scale_(scale), type_(random.one_of({f32, f32, f32, f16, f16, i32, i32, i8, u8, u16, i64})) {}

  RandomPipeline generate() {
    Shape shape;
    for (int rank = random_.one_of({1, 2, 2, 2, 3, 3, 4}); rank > 0; --rank) {
      shape.push_back(extent(most_elements_ / 2 / element_count(shape)));
    }
    values_.push_back(source(type_, shape, false));
    for (int steps = random_.one_of({1, 2, 2, 3, 3, 4}); steps > 0; --steps) {
      const Value last = values_.back();
      const bool affords_more = last.work * last.tensor.rank() * element_count(last.tensor.shape()) < most_work_;
      values_.push_back(affords_more && last.tensor.rank() > 0 ? step(last) : elementwise(last));
    }
    std::vector<Tensor> outputs{values_.back().tensor};
    if (values_.size() > 2 && random_.percent(15))
      outputs.push_back(values_[random_.between(1, values_.size() - 2)].tensor);

    const auto names = [](const auto& items) {
      std::vector<std::string> list;
      for (const auto& item : items) list.push_back(item.name());
      return join(list);
    };
    line(fmt::format("Pipeline pipeline{{\"random\", {{{}}}, {{{}}}, {{{}}}}};", names(placeholders_), names(outputs),
                     names(params_)));
    line(fmt::format("std::vector<Buffer> inputs{{{}}};", join(input_texts_)));
    line(fmt::format("std::vector<double> params{};", braced({param_values_.begin(), param_values_.end()})));
    return {Pipeline{"random", placeholders_, outputs, params_}, inputs_, param_values_, cpp_};
  }

 private:
  void line(const std::string& text) { cpp_ += text + "\n"; }

  std::int64_t extent(std::int64_t limit) {
    if (scale_ > 1 && limit >= 28 && random_.percent(60)) {
      return std::min<std::int64_t>(limit, random_.one_of({28, 44, 56, 64, 96, 128, 224, 257, 512, 1001, 4096, 70001}));
    }
    const std::int64_t awkward =
        random_.one_of({1, 2, 3, 3, 4, 5, 6, 7, 8, 8, 9, 12, 13, 15, 16, 17, 29, 32, 37, 50, 131});
    return awkward <= limit ? awkward : random_.between(1, std::clamp<std::int64_t>(limit, 1, 20));
  }

  Axis axis(char letter, std::int64_t extent) {
    // People use one axis in several stages.
    for (const Axis& known : axes_) {
      if (shares_axes_ && known.name()[0] == letter && known.extent() == extent) return known;
    }
    const Axis& result = axes_.emplace_back(fmt::format("{}{}", letter, axes_.size()), extent);
    line(fmt::format("Axis {0}{{\"{0}\", {1}}};", result.name(), extent));
    return result;
  }

  std::vector<Axis> axes(const Shape& shape) {
    std::vector<Axis> result;
    for (const std::int64_t extent : shape) result.push_back(axis(static_cast<char>('a' + result.size()), extent));
    return result;
  }

  Value source(Type type, const Shape& shape, bool is_constant) {
    const std::string name = fmt::format("{}{}", is_constant ? "weights" : "input", source_count_++);
    const int seed = random_.between(0, 999);
    const Buffer data = small_integers(type, shape, seed);
    const std::string data_text = fmt::format("small_integers({}, {}, {})", to_string(type), braced(shape), seed);
    if (is_constant) {
      line(fmt::format("Tensor {0} = constant(\"{0}\", {1});", name, data_text));
      return {constant(name, data)};
    }
    const bool pitched = shape.size() > 1 && random_.percent(8);
    line(fmt::format("Tensor {0} = placeholder(\"{0}\", {1}, {2}{3});", name, to_string(type), braced(shape),
                     pitched ? ", RowPitch{0, 1 << 20}" : ""));
    inputs_.push_back(data);
    input_texts_.push_back(data_text);
    return {placeholders_.emplace_back(pitched ? placeholder(name, type, shape, RowPitch{0, 1 << 20})
                                               : placeholder(name, type, shape))};
  }

  /// At times, `load` under a check. That fails only where it is not meant to be computed: on a zero that stands in
  /// for an element, or on the side of a select that is not taken.
  Expr checked(const Expr& load, const Value& in) {
    if (!checks_.percent(15)) return load;
    const bool narrows = is_float(type_) && in.magnitude <= 2048 && checks_.percent(60);
    const auto unless = [&](const Expr& fails) {
      return narrows ? cast(type_, narrow(cast(f32, load) + cast(f32, fails) * 1e5))
                     : require(!fails, load, "a false alarm in " + in.tensor.name());
    };
    if (checks_.percent(35)) return select(load > 1, load, unless(load > 1));
    const Shape& shape = in.tensor.shape();
    const std::string name = fmt::format("ones{}", placeholders_.size());
    const std::int64_t count = element_count(shape);
    line(fmt::format("Tensor {0} = placeholder(\"{0}\", i32, {1});", name, braced(shape)));
    inputs_.emplace_back(i32, shape, std::vector<double>(count, 1));
    input_texts_.push_back(fmt::format("Buffer(i32, {}, std::vector<double>({}, 1))", braced(shape), count));
    return unless(placeholders_.emplace_back(placeholder(name, i32, shape)).at(load->args) != 1);
  }

  Value stage(const std::vector<Axis>& axes, const Body& body) {
    const std::string name = fmt::format("t{}", stage_count_++);
    line(fmt::format("Tensor {0} = compute(\"{0}\", {{{1}}}, {2});", name, ir::names_of(axes),
                     body.cpp.empty() ? to_string(body.value) : body.cpp));
    return {compute(name, axes, body.value), body.magnitude, body.work};
  }

  /// Integers wrap alike in any order. Floats must stay finite and whole.
  bool is_exact(std::int64_t magnitude) const {
    return !is_float(type_) || magnitude <= (type_ == f16 ? 2048 : 1 << 24);
  }
  std::int64_t capped(std::int64_t magnitude) const { return is_float(type_) ? magnitude : largest_input; }

  static Expr at(const Value& value, const std::vector<Axis>& axes, int dimension = -1, const Expr& index = {}) {
    std::vector<Expr> indices = ir::as_exprs(axes);
    if (dimension >= 0) indices[dimension] = index;
    return value.tensor.at(indices);
  }

  static Shape resized(const Value& value, int dimension, std::int64_t extent) {
    Shape shape = value.tensor.shape();
    shape[dimension] = extent;
    return shape;
  }

  /// The largest extent that `dimension` may be given.
  std::int64_t room(const Value& value, int dimension) const {
    return most_elements_ / element_count(resized(value, dimension, 1));
  }

  Value step(const Value& in) {
    const int dimension = random_.between(0, in.tensor.rank() - 1);
    switch (random_.between(0, 17)) {
      case 0:
      case 1: return elementwise(in);
      case 2:
      case 3: return stencil(random_.percent(70) ? padded(in, dimension) : in, dimension);
      case 4:
      case 5: return contraction(in, dimension, false);
      case 6:
      case 7: return contraction(random_.percent(70) ? padded(in, 0) : in, in.tensor.rank() - 1, true);
      case 8:
      case 9: return reduction(in, dimension);
      case 10: return normalized(in, dimension);
      case 11: return transposed(in);
      case 12: return reshaped(in);
      case 13: return concatenated(in, dimension);
      case 14: return gathered(in, dimension);
      case 15: return resampled(in, dimension);
      default: return several_reductions(in, dimension);
    }
  }

  Value elementwise(const Value& in) {
    std::vector<Value> peers;
    std::ranges::copy_if(values_, std::back_inserter(peers),
                         [&](const Value& v) { return v.tensor.shape() == in.tensor.shape(); });
    const Value other = peers.empty() || random_.percent(30) ? source(type_, in.tensor.shape(), random_.percent(40))
                                                             : random_.one_of(peers);
    const std::vector<Axis> all = axes(in.tensor.shape());
    const Expr a = checked(at(in, all), in);
    const Expr b = at(other, all);
    const std::int64_t magnitude = capped(2 * in.magnitude + other.magnitude + 1);
    const std::int64_t work = in.work + other.work;
    if (!is_exact(magnitude)) return stage(all, {max(a, b), std::max(in.magnitude, other.magnitude), work});
    return stage(all,
                 {random_.one_of({a * 2 + b, a - b + 1, max(a, b) + 1, select(a < b, a + 1, b)}), magnitude, work});
  }

  Value padded(const Value& in, int dimension) {
    const int before = random_.between(0, 2);
    const std::int64_t size = in.tensor.shape()[dimension];
    const std::vector<Axis> all = axes(resized(in, dimension, before + size + random_.between(0, 2)));
    const Expr index = all[dimension] - before;
    const Expr value = random_.percent(75) ? select(index >= 0 && index < size,
                                                    checked(at(in, all, dimension, index), in), random_.between(0, 1))
                                           : at(in, all, dimension, clamp(index, 0, size - 1));
    return stage(all, {value, in.magnitude, in.work});
  }

  Value stencil(const Value& in, int dimension) {
    const std::int64_t size = in.tensor.shape()[dimension];
    const int window = random_.between(std::min<std::int64_t>(size, 2), std::min<std::int64_t>(size, 4));
    const int stride = random_.one_of({1, 1, 2, 3});
    const std::vector<Axis> all = axes(resized(in, dimension, (size - window) / stride + 1));
    const auto tap = [&](const Expr& offset) { return at(in, all, dimension, all[dimension] * stride + offset); };
    const std::int64_t magnitude = capped(in.magnitude * std::max(window, 2));
    if (is_exact(magnitude) && random_.percent(35))
      return stage(all, {tap(0) - tap(window - 1), magnitude, in.work * 2});
    const Axis k = axis('k', window);
    if (is_exact(magnitude) && random_.percent(60))
      return stage(all, {ops::wrapping_sum({k}, tap(k)), magnitude, in.work * window});
    return stage(all, {max_over({k}, tap(k)), in.magnitude, in.work * window});
  }

  /// A matrix product along `dimension`; with `slides`, also a convolution along the first.
  Value contraction(const Value& in, int dimension, bool slides) {
    const Shape& from = in.tensor.shape();
    const int window = slides && dimension > 0 ? random_.between(1, std::min<std::int64_t>(from[0], 3)) : 0;
    const std::int64_t terms = from[dimension] * std::max(window, 1);
    const std::int64_t magnitude = capped(in.magnitude * largest_input * terms + 1);
    const std::int64_t rows = element_count(resized(in, dimension, 1));
    if (!is_exact(magnitude) || rows * terms * in.work > most_work_) return reduction(in, dimension);

    Shape shape = resized(in, dimension, extent(std::min(room(in, dimension), most_work_ / (rows * terms * in.work))));
    Shape weight_shape{from[dimension], shape[dimension]};
    if (window > 0) {
      shape[0] -= window - 1;
      weight_shape.insert(weight_shape.begin(), window);
    }
    Value weights = source(type_, weight_shape, random_.percent(60));
    if (random_.percent(20)) {
      const std::vector<Axis> own = axes(weight_shape);
      weights = stage(own, {min(at(weights, own) + 1, largest_input), largest_input, 1});
    }
    const std::vector<Axis> all = axes(shape);
    std::vector<Axis> reduced{axis('k', from[dimension])};
    std::vector<Expr> indices = ir::as_exprs(all);
    indices[dimension] = reduced[0];
    if (window > 0) {
      reduced.insert(reduced.begin(), axis('w', window));
      indices[0] = all[0] + reduced[0];
    }
    std::vector<Axis> weight_axes = reduced;
    weight_axes.push_back(all[dimension]);
    const Expr total = ops::wrapping_sum(reduced, checked(in.tensor.at(indices), in) * at(weights, weight_axes));
    return stage(all, {random_.one_of({total, max(total + 1, 0)}), magnitude, in.work * terms});
  }

  Value reduction(const Value& in, int dimension) {
    Shape shape = in.tensor.shape();
    const Axis k = axis('k', shape[dimension]);
    shape.erase(shape.begin() + dimension);
    const std::vector<Axis> all = axes(shape);
    std::vector<Axis> indices = all;
    indices.insert(indices.begin() + dimension, k);
    const Expr value = checked(at(in, indices), in);
    const std::int64_t work = in.work * k.extent();
    const std::int64_t total = capped(in.magnitude * k.extent());
    // The offsets make every value negative or positive, so that a zero in an idle lane would win.
    const std::int64_t offset = largest_input + 1;
    switch (random_.between(0, 6)) {
      case 0: return stage(all, {max_over({k}, value - offset), in.magnitude + offset, work});
      case 1: return stage(all, {min_over({k}, value + offset), in.magnitude + offset, work});
      case 2:
        return stage(all, {cast(type_, argmax(k, value)), k.extent(), work,
                           fmt::format("cast({}, argmax({}, {}))", to_string(type_), k.name(), to_string(value))});
      case 3: return stage(all, spread_of(k, value, in));
      default:
        if (!is_exact(total + k.extent())) return stage(all, {max_over({k}, value), in.magnitude, work});
        return stage(all, {ops::wrapping_sum({k}, random_.one_of({value, value + 1})), total + k.extent(), work});
    }
  }

  /// A user-defined reduction of a pair: the largest value less the smallest.
  Body spread_of(const Axis& k, const Expr& value, const Value& in) const {
    const Combiner combine = [](const auto& a, const auto& b) { return std::vector{max(a[0], b[0]), min(a[1], b[1])}; };
    const Expr small = clamp(cast(i32, value), -60, 60);
    const std::vector<Expr> ends = reduce({k}, {small, small}, {-60, 60}, combine);
    return {cast(type_, ends[0] - ends[1]), 120, in.work * k.extent(),
            fmt::format(
                "[&] {{\n  auto ends = reduce({{{0}}}, {{{1}, {1}}}, {{-60, 60}}, [](const auto& a, const auto& b) {{\n"
                "    return std::vector{{max(a[0], b[0]), min(a[1], b[1])}};\n  }});\n"
                "  return cast({2}, ends[0] - ends[1]);\n}}()",
                k.name(), to_string(small), to_string(type_))};
  }

  /// Reductions side by side, one inside another, or under a condition, all in one stage.
  Value several_reductions(const Value& in, int dimension) {
    const std::int64_t size = in.tensor.shape()[dimension];
    const std::vector<Axis> all = axes(in.tensor.shape());
    const Axis k = axis('k', std::min<std::int64_t>(size, 5));
    const Axis j = axis('j', std::min<std::int64_t>(size, 3));
    const Axis& i = all[dimension];
    const auto tap = [&](const Expr& index) { return at(in, all, dimension, index); };
    const std::int64_t magnitude = capped(in.magnitude * 10);
    if (!is_exact(magnitude)) return elementwise(in);
    const Expr value = random_.one_of({
        ops::wrapping_sum({k}, tap(k)) - max_over({k}, tap(k)) + tap(i),
        ops::wrapping_sum({k}, tap(k)) + min_over({j}, tap(size - 1 - j)),
        ops::wrapping_sum({k}, max_over({j}, tap((i + k + j) % size)) - tap(k)),
        select(i + k.extent() <= size, ops::wrapping_sum({k}, tap(i + k)), tap(i)),
        ops::wrapping_sum({k}, select(k <= i, tap(i - k), 1)),
        select(max_over({j}, tap(j)) > 1, ops::wrapping_sum({k}, tap(k)), 2),
    });
    return stage(all, {value, magnitude, in.work * k.extent() * j.extent()});
  }

  /// The shape of a softmax: each element meets the reduction of its row.
  Value normalized(const Value& in, int dimension) {
    const Value row = reduction(in, dimension);
    const std::vector<Axis> all = axes(in.tensor.shape());
    std::vector<Axis> rest = all;
    rest.erase(rest.begin() + dimension);
    const std::int64_t magnitude = capped(in.magnitude + row.magnitude);
    const Expr value = is_exact(magnitude) ? at(in, all) - at(row, rest) : min(at(in, all), at(row, rest));
    return stage(all, {value, magnitude, in.work + row.work});
  }

  Value transposed(const Value& in) {
    const std::vector<Axis> all = axes(in.tensor.shape());
    return stage(random_.shuffled(all), {at(in, all), in.magnitude, in.work});
  }

  Value reshaped(const Value& in) {
    const Shape& from = in.tensor.shape();
    const std::int64_t count = element_count(from);
    std::int64_t columns = random_.between(1, 16);
    while (count % columns != 0) --columns;
    const std::vector<Axis> all = axes({count / columns, columns});
    Expr rest = all[0] * columns + all[1];
    std::vector<Expr> indices(from.size());
    for (std::size_t i = from.size() - 1; i > 0; --i) {
      indices[i] = rest % from[i];
      rest = rest / from[i];
    }
    indices[0] = rest;
    return stage(all, {in.tensor.at(indices), in.magnitude, in.work});
  }

  Value concatenated(const Value& in, int dimension) {
    const Value other = elementwise(source(type_, resized(in, dimension, extent(room(in, dimension) / 2)), false));
    const std::int64_t size = in.tensor.shape()[dimension];
    const std::vector<Axis> all = axes(resized(in, dimension, size + other.tensor.shape()[dimension]));
    const Expr value = select(all[dimension] < size, at(in, all), at(other, all, dimension, all[dimension] - size));
    return stage(all, {value, std::max(in.magnitude, other.magnitude), std::max(in.work, other.work)});
  }

  Value gathered(const Value& in, int dimension) {
    const std::int64_t size = in.tensor.shape()[dimension];
    const Value positions = source(i32, {extent(room(in, dimension))}, random_.percent(30));
    const std::vector<Axis> all = axes(resized(in, dimension, positions.tensor.shape()[0]));
    const Expr position = positions.tensor(all[dimension]) + 2;
    const Expr value =
        random_.one_of({at(in, all, dimension, clamp(position, 0, size - 1)), at(in, all, dimension, position % size),
                        select(position >= 0 && position < size, at(in, all, dimension, position), 1)});
    return stage(all, {value, in.magnitude, in.work});
  }

  /// A crop at an origin that is given at run time, a mirror, a rotation or an enlargement.
  Value resampled(const Value& in, int dimension) {
    const std::int64_t size = in.tensor.shape()[dimension];
    const int kind = random_.between(0, 4);
    const int margin = random_.between(0, size / 2);
    const bool enlarges = kind == 2 && 2 * size <= room(in, dimension);
    const std::vector<Axis> all = axes(resized(in, dimension, kind < 2 ? size - margin : enlarges ? 2 * size : size));
    const Axis& i = all[dimension];
    Expr index = enlarges ? i / 2 : kind == 3 ? (i - 2) % size : size - 1 - i;
    if (kind < 2) {
      const Param& origin = params_.emplace_back(fmt::format("origin{}", stage_count_), i32, 0, margin);
      line(fmt::format("Param {0}{{\"{0}\", i32, 0, {1}}};", origin.name(), margin));
      param_values_.push_back(random_.between(0, margin));
      index = i + origin;
    }
    return stage(all, {at(in, all, dimension, index), in.magnitude, in.work});
  }

  Random& random_;
  Random checks_{~Random(random_).next()};  // apart, so that a seed keeps its stages whichever have checks
  std::int64_t scale_;
  std::int64_t most_elements_ = 1500 * scale_;
  std::int64_t most_work_ = 60000 * scale_;  // even if every stage is inlined
  Type type_;
  bool shares_axes_ = random_.percent(50);
  std::vector<Axis> axes_;
  int stage_count_ = 0;
  int source_count_ = 0;
  std::vector<Value> values_;
  std::vector<Tensor> placeholders_;
  std::vector<Buffer> inputs_;
  std::vector<std::string> input_texts_;
  std::vector<Param> params_;
  std::vector<double> param_values_;
  std::string cpp_;
};

}  // namespace

RandomPipeline random_pipeline(Random& random, std::int64_t scale) { return Generator{random, scale}.generate(); }

Expr narrow(const Expr& value) { return ir::make_narrowing(value, "a false alarm of overflow"); }

Buffer small_integers(Type type, const Shape& shape, std::uint64_t seed) {
  Random random{seed};
  Buffer result{type, shape};
  for (std::int64_t i = 0; i < result.size(); ++i) {
    result.set(i, random.between(is_unsigned(type) ? 0 : -largest_input, largest_input));
  }
  return result;
}

}  // namespace weft::testing
