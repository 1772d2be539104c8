// GridSample.

#include "dsl/ops/movement.h"
#include "models/onnx/operators.h"

namespace weft::onnx {
namespace {

struct GridMethod {
  bool nearest;
  std::string padding;
  bool align_corners;
};

/// A coordinate in [-1, 1] as a position along `extent`, brought inside it unless the padding is zeros.
Expr grid_position(const GridMethod& method, const Expr& coordinate, const Extent& extent) {
  const double low = method.align_corners ? 0 : -0.5;
  const Extent width = method.align_corners ? extent - 1 : extent;
  const Expr span = cast(f32, width);
  Expr offset = (cast(f32, coordinate) + 1) * (span / 2);
  if (method.padding == "reflection")
    offset = select(width > 0, span - abs(fmod(abs(offset), 2 * span) - span), offset);
  return method.padding == "zeros" ? clamp(offset + low, -2, cast(f32, extent + 1))
                                   : clamp(offset + low, 0, cast(f32, extent - 1));
}

Tensor grid_sample(Name name, const Tensor& input, const Tensor& grid, const GridMethod& method) {
  const int dimensions = input.rank() - 2;
  Extents shape = grid.extents();
  shape.pop_back();
  shape.insert(shape.begin() + 1, input.extents()[1]);
  return ops::generate(name, shape, [&](const std::vector<Expr>& index) {
    std::vector<Expr> place = index;
    place.erase(place.begin() + 1);
    place.emplace_back();
    Expr total = ops::scalar(f32, 0);
    for (int corner = 0; corner < (method.nearest ? 1 : 1 << dimensions); ++corner) {
      std::vector<Expr> source{index[0], index[1]};
      Expr weight = ops::scalar(f32, 1);
      Expr inside = true;
      for (int d = 0; d < dimensions; ++d) {
        const Extent& extent = input.extents()[2 + d];
        place.back() = dimensions - 1 - d;  // A grid lists x first.
        const Expr x = grid_position(method, grid.at(place), extent);
        const Expr tap = method.nearest ? round(x) : floor(x) + (corner >> d & 1);
        if (!method.nearest) weight = weight * (1 - abs(x - tap));
        inside = inside && tap >= 0 && tap < cast(f32, extent);
        source.push_back(clamp(cast(i32, tap), 0, extent - 1));
      }
      total =
          total + select(inside, weight * cast(f32, ops::unless_empty(input, 2, input.rank(), input.at(source))), 0);
    }
    return cast(input.type(), total);
  });
}

void import_grid_sample(Call& call) {
  const GridMethod method{call.choice("mode", {"linear", "bilinear", "nearest"}) == "nearest",
                          call.choice("padding_mode", {"zeros", "border", "reflection"}), call.flag("align_corners")};
  const int rank = call.rank(0);
  const bool has_ranks = rank >= 3 && rank <= 5 && call.rank(1) == rank;
  const ValueId grid = has_ranks ? call.match().fitted(call.input(1), 0, call.shape(0)[0]) : no_value;
  if (!has_ranks || !call.shape(1).back().is(rank - 2) || !call.graph()[grid].shape[0].is(call.shape(0)[0])) {
    unsupported("it cannot sample {} at a grid of {}", extents_text(call.shape(0)), extents_text(call.shape(1)));
  }
  call.yield({call.float_input(0), grid},
             [method](Name name, Tensors in) { return grid_sample(name, in[0], in[1], method); });
}

}  // namespace

Operators sampling_operators() { return {{"GridSample", 16, import_grid_sample, "floats; not cubic"}}; }

}  // namespace weft::onnx
