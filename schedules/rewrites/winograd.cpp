// Winograd's minimal filtering, F(m x m, 3 x 3): each m x m tile of outputs takes (m + 2)^2 products for a channel and
// a filter, in place of 9 m^2. Tiles of the input and the filters are evaluated as polynomials at m + 2 points along
// each dimension, multiplied point by point, and interpolated.

#include <algorithm>
#include <cmath>

#include "dsl/simplify.h"
#include "dsl/traverse.h"
#include "schedules/lengths.h"
#include "schedules/rewrites/rewrite.h"
#include "schedules/rewrites/weighted_sum.h"

namespace weft::ir {
namespace {

constexpr int taps = 3;

using Matrix = std::vector<std::vector<double>>;

// The Toom-Cook matrices: output = A ((G filter) * (B input)). The last point is infinity.
struct Transforms {
  explicit Transforms(int tile) : output(tile) {
    // Near-reciprocal pairs lose several times fewer digits than 1 and 2 do, and these are exact in binary.
    const std::vector<double> points =
        tile == 2 ? std::vector<double>{0, 1, -1} : std::vector<double>{0, 0.625, -0.625, 1.5, -1.5};
    for (size_t i = 0; i <= points.size(); ++i) {
      const bool is_finite = i < points.size();
      std::vector<double>& polynomial = input.emplace_back(points.size() + 1);
      polynomial[0] = 1;
      double scale = 1;
      for (size_t other = 0; other < points.size(); ++other) {
        if (other == i) continue;
        for (size_t d = polynomial.size(); d-- > 0;)
          polynomial[d] = (d > 0 ? polynomial[d - 1] : 0) - points[other] * polynomial[d];
        if (is_finite) scale *= points[i] - points[other];
      }
      for (int k = 0; k < taps; ++k) filter.push_back(is_finite ? std::pow(points[i], k) / scale : k == taps - 1);
      for (int k = 0; k < tile; ++k) output[k].push_back(is_finite ? std::pow(points[i], k) : k == tile - 1);
    }
  }

  Matrix input;
  std::vector<double> filter;  // row by row
  Matrix output;
};

// Element `row` of `matrix` times a vector. Unrolling `row` leaves only the terms that are not zero.
Expr times(const Matrix& matrix, const Expr& row, const std::function<Expr(int)>& element) {
  std::vector<Expr> elements;
  for (int k = 0; k < std::ssize(matrix[0]); ++k) elements.push_back(element(k));
  Expr result;
  for (int r = static_cast<int>(matrix.size()); r-- > 0;) {
    Expr total;
    for (size_t k = 0; k < elements.size(); ++k) {
      const double factor = matrix[r][k];
      if (factor == 0) continue;
      const Expr term = std::abs(factor) == 1 ? elements[k] : elements[k] * std::abs(factor);
      total = !total.defined() ? (factor < 0 ? -term : term) : factor < 0 ? total - term : total + term;
    }
    result = result.defined() ? select(row == r, total, result) : total;
  }
  return result;
}

// The roles of a 3x3 convolution's axes.
struct Convolution {
  std::vector<Axis> batch;
  std::vector<Axis> sliding;  // y and x
  std::vector<Axis> taps;     // beside those
  std::vector<Axis> channels;
  std::vector<Axis> units;  // of the reduction, with one point
};

std::optional<Convolution> find_convolution(const WeightedSum& sum) {
  Convolution conv;
  for (const Expr& index : sum.data->args) {
    const Linear linear = Linear::of(simplify(index));
    if (linear.terms.size() != 2) continue;
    for (const int first : {0, 1}) {
      const Linear::Term &output = linear.terms[first], &tap = linear.terms[1 - first];
      if (output.atom->op != Op::var || tap.atom->op != Op::var || output.coefficient != 1 || tap.coefficient != 1 ||
          !contains(sum.stage->axes, Axis(output.atom->var)) || !contains(sum.terms, Axis(tap.atom->var)))
        continue;
      conv.sliding.emplace_back(output.atom->var);
      conv.taps.emplace_back(tap.atom->var);
    }
  }
  if (conv.taps.size() != 2 || extents_of(conv.taps) != Shape{taps, taps}) return std::nullopt;
  for (const Axis& axis : {conv.sliding[0], conv.sliding[1], conv.taps[0], conv.taps[1]}) {
    if (std::ranges::count_if(sum.data->args, [&](const Expr& index) { return uses(index, axis); }) != 1)
      return std::nullopt;
  }
  for (const Axis& axis : sum.terms) {
    if (!contains(conv.taps, axis)) (axis.extent() > 1 ? conv.channels : conv.units).push_back(axis);
  }
  for (const Axis& axis : sum.stage->axes) {
    if (!contains(conv.sliding, axis) && !same(axis, sum.filter_axis())) conv.batch.push_back(axis);
  }
  if (conv.channels.size() != 1 || conv.batch.size() + 5 > max_rank) return std::nullopt;
  return conv;
}

class Builder {
 public:
  Builder(const WeightedSum& sum, const Convolution& conv, int tile)
      : sum_(sum), conv_(conv), tile_(tile), side_(tile + taps - 1), transforms_(tile) {}

  Replacement build() {
    const Tensor window = tiled("window", conv_.channels[0], [&](const Point& p) { return read_window(p); });
    const Tensor half_input = tiled("half_input", conv_.channels[0], [&](const Point& p) {
      return times(transforms_.input, p.i, [&](int i) { return p.read(window, i, p.j); });
    });
    const Tensor input = tiled("input", conv_.channels[0], [&](const Point& p) {
      return times(transforms_.input, p.j, [&](int j) { return p.read(half_input, p.i, j); });
    });
    const Tensor weights = transformed_weights();
    const Tensor products = tiled("products", sum_.filter_axis(), [&](const Point& p) {
      const Axis c = copies_of(conv_.channels)[0];
      return sum({c}, Point{p.i, p.j, p.tile, c}.read(input, p.i, p.j) * weights(p.i, p.j, c, p.channel));
    });
    const auto half_of_output = [&](const Point& p) {
      return times(transforms_.output, p.i, [&](int i) { return p.read(products, i, p.j); });
    };
    const Tensor half_output = tiled("half_output", sum_.filter_axis(), half_of_output, tile_);

    const Axis &y = conv_.sliding[0], &x = conv_.sliding[1];
    Point p{y % tile_, x % tile_, as_exprs(conv_.batch), sum_.filter_axis()};
    p.tile.insert(p.tile.end(), {y / tile_, x / tile_});
    const Expr total = times(transforms_.output, p.j, [&](int j) { return p.read(half_output, p.i, j); });
    return {.bodies = {sum_.with_total(total)},
            .kernels = {input, products},
            .held = {window, half_input, half_output},
            .weights = weights};
  }

 private:
  // Points come first, so that the products are a batch of plain matrix products.
  struct Point {
    Expr i;
    Expr j;
    std::vector<Expr> tile;  // the batch, then the tile's row and column
    Expr channel;

    Expr read(const Tensor& tensor, const Expr& row, const Expr& column) const {
      std::vector<Expr> index{row, column};
      index.insert(index.end(), tile.begin(), tile.end());
      index.push_back(channel);
      return tensor.at(index, tensor->where);
    }
  };

  Tensor stage(const char* name, const std::vector<Axis>& axes, const Expr& body) const {
    return compute(sum_.stage.name() + ".winograd_" + name, axes, body, sum_.stage->where);
  }

  Tensor tiled(const char* name, const Axis& channel, const std::function<Expr(const Point&)>& element,
               int rows = 0) const {
    std::vector<Axis> tile = copies_of(conv_.batch);
    for (const Axis& axis : conv_.sliding)
      tile.push_back(make_loop_axis("t" + axis.name(), split_length(axis.length(), tile_)));
    std::vector<Axis> axes{make_axis("i", rows > 0 ? rows : side_), make_axis("j", side_)};
    axes.insert(axes.end(), tile.begin(), tile.end());
    axes.push_back(copies_of({channel})[0]);
    return stage(name, axes, element({axes[0], axes[1], as_exprs(tile), axes.back()}));
  }

  Expr at_tap(const Expr& factor, const Expr& ky, const Expr& kx, const Expr& channel) const {
    const Expr value = at_point(factor, {conv_.taps[0], conv_.taps[1], conv_.channels[0]}, {ky, kx, channel});
    return make_cast(f32, at_point(value, conv_.units, std::vector<Expr>(conv_.units.size(), 0)));
  }

  // Past the edge, zeros reach only the outputs that the last tiles do not store.
  Expr read_window(const Point& p) const {
    const Expr y = p.tile.end()[-2] * tile_ + p.i, x = p.tile.back() * tile_ + p.j;
    const Expr inside =
        is_below(y, conv_.sliding[0].length() + (taps - 1)) && is_below(x, conv_.sliding[1].length() + (taps - 1));
    const Expr value =
        at_point(at_point(at_tap(sum_.data_factor, 0, 0, p.channel), conv_.sliding, {y, x}), conv_.batch, p.tile);
    return select(simplify(inside), value, 0);
  }

  Tensor transformed_weights() const {
    const Tensor matrix =
        constant(sum_.stage.name() + ".winograd_matrix", Buffer(f32, {side_, taps}, transforms_.filter), {});
    const auto transform = [&](const char* name, int columns, const auto& term) {
      const Axis i = make_axis("i", side_), j = make_axis("j", columns), k = make_axis("k", taps);
      const std::vector<Axis> cf = copies_of({conv_.channels[0], sum_.filter_axis()});
      return stage(name, {i, j, cf[0], cf[1]}, sum({k}, term(i, j, k, cf[0], cf[1])));
    };
    const Tensor half = transform("half_weights", taps, [&](auto i, auto j, auto k, auto c, auto f) {
      return matrix(i, k) * at_point(at_tap(sum_.weight_factor, k, j, c), {sum_.filter_axis()}, {f});
    });
    return transform("weights", side_,
                     [&](auto i, auto j, auto k, auto c, auto f) { return matrix(j, k) * half(i, k, c, f); });
  }

  const WeightedSum& sum_;
  const Convolution& conv_;
  int tile_;
  int side_;
  Transforms transforms_;
};

}  // namespace

std::optional<Replacement> winograd(const ScheduleState& schedule, const Tensor& stage, int tile) {
  const std::optional<WeightedSum> sum = WeightedSum::of(schedule, stage);
  if (!sum || !is_float(sum->data_factor.type())) return std::nullopt;
  const std::optional<Convolution> conv = find_convolution(*sum);
  if (!conv || std::ranges::min(extents_of(conv->sliding)) < tile) return std::nullopt;
  return Builder(*sum, *conv, tile).build();
}

}  // namespace weft::ir
