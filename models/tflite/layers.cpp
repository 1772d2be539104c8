// Convolutions, matrix products, pooling and resizing.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "dsl/ops/movement.h"
#include "dsl/ops/window.h"
#include "models/nodes.h"
#include "models/tflite/call.h"

namespace weft::tflite {
namespace {

using schema::Activation;
using schema::PaddingMode;

void require_rank(const Call& call, int i, int rank) {
  if (call.rank(i) != rank)
    unsupported(
        fmt::format("'{}' must have {} dimensions, but is {}", call.input(i).name, rank, shape_text(call.shape(i))));
}

Shape spatial(const Shape& shape) { return {shape.begin() + 1, shape.end() - 1}; }

Window padded(const Call& call, PaddingMode mode, const Window& window, const Shape& image, const Shape& size) {
  if (mode == PaddingMode::SAME) return ops::same_padding(call.output_name(), window, image, size);
  if (mode != PaddingMode::VALID) unsupported(fmt::format("it has the padding mode {}", static_cast<int>(mode)));
  return window;
}

Tensor activated(const std::string& name, const Tensor& x, const Encoding& out, Activation activation) {
  return ops::map(name, x, [&](const Expr& e) { return out.activate(e, activation); });
}

// What follows the bias of a product of input `data` and input `weights`, whose filters lie along `filter_axis`.
// Any bias is the input after both.
Epilogue epilogue_of(Call& call, int data, int weights, int filter_axis, Activation activation) {
  const Encoding in = call.in(data), out = call.out();
  call.dequantize_weights(weights);
  if (is_float(out.type)) {
    if (activation == Activation::NONE) return {};
    return [=](const std::string& name, const Tensor& sums) { return activated(name, sums, out, activation); };
  }
  require_quantized({in, out});
  const Quantization q = call.input(weights).quantization;
  if (q.scales.empty() || (q.scales.size() > 1 && q.axis != filter_axis))
    unsupported("its weights need one scale, or one for each filter");
  const auto [low, high] = out.bounds(activation);
  Requantization how{{}, out.zero_point, out.type, low, high};
  // Where TFLite has no kernel for a scale by channel, it rounds the product of the scales to a float.
  const bool rounds_product = in.type == u8 || (call.rank(weights) != 4 && q.scales.size() == 1);
  for (float scale : q.scales) {
    how.scales.push_back((rounds_product ? in.scale * scale : static_cast<double>(in.scale) * scale) / out.scale);
  }
  // Sums of int16 products take the width of the bias, and each width rounds in its own way.
  const int bias = std::max(data, weights) + 1;
  const bool narrows = in.type == i16 && call.has_input(bias) && call.input(bias).type == i32;
  return [=](const std::string& name, const Tensor& sums) {
    return requantize(name, narrows ? ops::convert(name + ".narrow", sums, i32) : sums, how);
  };
}

std::vector<int> with_bias(const Call& call, std::vector<int> positions, int bias) {
  if (call.has_input(bias)) positions.push_back(bias);
  return positions;
}

template <typename Options>
void convolution(Call& call) {
  constexpr bool depthwise = std::is_same_v<Options, schema::DepthwiseConv2DOptions>;
  require_rank(call, 0, 4);
  require_rank(call, 1, 4);
  const auto& o = call.options<Options>();
  const Window window{{o.stride_h(), o.stride_w()}, {o.dilation_h(), o.dilation_w()}};
  call.define(
      models::Convolution{.window = padded(call, o.padding(), window, spatial(call.shape(0)), spatial(call.shape(1))),
                          .groups = call.shape(0)[3] / (depthwise ? 1 : std::max<std::int64_t>(call.shape(1)[3], 1)),
                          .filter_order = depthwise ? std::vector{1, 2, 0, 3} : std::vector{1, 2, 3, 0},
                          .epilogue = epilogue_of(call, 0, 1, depthwise ? 3 : 0, o.activation())},
      with_bias(call, {0, 1}, 2));
}

void convolution_3d(Call& call) {
  require_rank(call, 0, 5);
  require_rank(call, 1, 5);
  const auto& o = call.options<schema::Conv3DOptions>();
  const Window window{{o.stride_d(), o.stride_h(), o.stride_w()}, {o.dilation_d(), o.dilation_h(), o.dilation_w()}};
  const Shape filter = call.shape(1);
  call.define(models::Convolution{.window = padded(call, o.padding(), window, spatial(call.shape(0)),
                                                   {filter.begin(), filter.end() - 2}),
                                  .epilogue = epilogue_of(call, 0, 1, 4, o.activation())},
              with_bias(call, {0, 1}, 2));
}

// Inputs: the output's shape, the filter, the data and a bias.
void transposed_convolution(Call& call) {
  require_rank(call, 1, 4);
  require_rank(call, 2, 4);
  const auto& o = call.options<schema::TransposeConvOptions>();
  const Shape output = spatial(call.integers(0, 4)), size = spatial(call.shape(1)), image = spatial(call.shape(2));
  if (image != spatial(call.declared_shape(2)) && call.is_stored(0)) {
    unsupported(fmt::format("its output shape is fixed for an input of {}", shape_text(call.declared_shape(2))));
  }
  Window window =
      ops::complete(call.output_name(), padded(call, o.padding(), {{o.stride_h(), o.stride_w()}}, output, size), 2);
  for (int d = 0; d < 2; ++d)
    window.after[d] = (image[d] - 1) * window.stride[d] + size[d] - window.before[d] - output[d];
  call.define(models::Convolution{.window = window,
                                  .transposed = true,
                                  .filter_order = {1, 2, 3, 0},
                                  .epilogue = epilogue_of(call, 2, 1, 0, o.activation())},
              with_bias(call, {2, 1}, 3));
}

// An operand of a matrix product, less its zero point. int16 products are summed in 64 bits.
Tensor centered(const std::string& name, const Tensor& x, const Quantization& q) {
  if (is_float(x.type())) return x;
  return x.type() == i16 ? ops::convert(name, models::without_zero_point(name + ".steps", x, q), i64)
                         : models::without_zero_point(name, x, q);
}

void fully_connected(Call& call) {
  require_rank(call, 1, 2);
  const auto& o = call.options<schema::FullyConnectedOptions>();
  if (o.weights_format() != 0) unsupported("its weights are in a shuffled format");
  if (o.quant_spec() != 0) unsupported("it has a quant_spec");
  const Epilogue epilogue = epilogue_of(call, 0, 1, 0, o.activation());
  const Quantization data_q = call.input(0).quantization, weights_q = call.input(1).quantization;
  call.define(
      [=, keeps_dims = o.keep_num_dims()](const std::string& name, const Inputs& in) {
        const std::int64_t depth = in[1].shape()[1];
        const bool fits = keeps_dims || (in[0].rank() == 2 && in[0].shape()[1] == depth);
        const Tensor rows =
            centered(name + ".input", fits ? in[0] : reshape(name + ".rows", in[0], {-1, depth}), data_q);
        const bool has_bias = in.size() > 2;
        Tensor sums =
            dense(has_bias || epilogue ? name + ".sum" : name, rows, centered(name + ".weights", in[1], weights_q));
        if (has_bias)
          sums = add(epilogue ? name + ".biased" : name, sums, ops::convert(name + ".bias", in[2], sums.type()));
        return epilogue ? epilogue(name, sums) : sums;
      },
      with_bias(call, {0, 1}, 2));
}

Tensor swap_last_axes(const std::string& name, const Tensor& x, bool wanted) {
  if (!wanted || x.rank() < 2) return x;
  std::vector<int> order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.end()[-1], order.end()[-2]);
  return transpose(name, x, order);
}

void batch_matmul(Call& call) {
  const auto& o = call.options<schema::BatchMatMulOptions>();
  const bool gives_sums = call.output_type() == i32;
  const Epilogue epilogue =
      gives_sums ? Epilogue() : epilogue_of(call, 0, 1, call.rank(1) - (o.adj_y() ? 2 : 1), Activation::NONE);
  const Quantization a_q = call.input(0).quantization, b_q = call.input(1).quantization;
  call.define(
      [=, adj_x = o.adj_x(), adj_y = o.adj_y()](const std::string& name, const Inputs& in) {
        const Tensor a = swap_last_axes(name + ".a.transposed", centered(name + ".a", in[0], a_q), adj_x);
        const Tensor b = swap_last_axes(name + ".b.transposed", centered(name + ".b", in[1], b_q), adj_y);
        return epilogue ? epilogue(name, matmul(name + ".sum", a, b)) : matmul(name, a, b);
      },
      {0, 1});
}

using Pooling = Tensor (*)(const std::string& name, const Tensor& x, const ops::Pool& pool);

template <Pooling pooling>
void pool(Call& call) {
  require_rank(call, 0, 4);
  const auto& o = call.options<schema::Pool2DOptions>();
  const Shape size{o.filter_height(), o.filter_width()};
  const ops::Pool how{size, padded(call, o.padding(), {{o.stride_h(), o.stride_w()}}, spatial(call.shape(0)), size)};
  call.define_unary([how, out = call.out(), activation = o.activation()](const std::string& name, const Tensor& x) {
    return activation == Activation::NONE ? pooling(name, x, how)
                                          : activated(name, pooling(name + ".pool", x, how), out, activation);
  });
}

Tensor largest(const std::string& name, const Tensor& x, const ops::Pool& how) { return ops::max_pool(name, x, how); }

Tensor average(const std::string& name, const Tensor& x, const ops::Pool& how) {
  if (is_float(x.type())) return ops::average_pool(name, x, how);
  return ops::sum_pool(name, x, how, [&](const Expr& sum, const Expr& count) {
    const Expr magnitude = (abs(sum) + count / 2) / count;
    return cast(x.type(), select(sum < 0, -magnitude, magnitude));
  });
}

Tensor root_mean_square(const std::string& name, const Tensor& x, const ops::Pool& how) {
  const Tensor mean_square = ops::average_pool(name + ".mean", multiply(name + ".squares", x, x), how);
  return ops::map(name, mean_square, [](const Expr& e) { return sqrt(e); });
}

// One axis of a resize.
struct Stretch {
  std::int64_t from, to;
  bool corners, half_pixel;

  // The step in the input for each output, as a fraction.
  std::int64_t numerator() const { return from - (corners && to > 1); }
  std::int64_t denominator() const { return to - (corners && to > 1); }
  float scale() const { return static_cast<float>(numerator()) / static_cast<float>(denominator()); }
};

template <typename Options>
std::array<Stretch, 2> stretches(Call& call) {
  constexpr std::int64_t largest_side = 1 << 20;
  require_rank(call, 0, 4);
  const auto& o = call.options<Options>();
  const Shape from = spatial(call.shape(0)), to = call.integers(1, 2);
  if (std::ranges::min(to) < 1 || std::ranges::max(to) > largest_side) unsupported("it resizes to " + shape_text(to));
  return {{{from[0], to[0], o.align_corners(), o.half_pixel_centers()},
           {from[1], to[1], o.align_corners(), o.half_pixel_centers()}}};
}

void resize_nearest(Call& call) {
  std::vector<ops::Taps> taps;
  for (const Stretch& s : stretches<schema::ResizeNearestNeighborOptions>(call)) {
    ops::Taps& t = taps.emplace_back(ops::Taps{static_cast<int>(taps.size()) + 1});
    for (std::int64_t i = 0; i < s.to; ++i) {
      const float at = (static_cast<float>(i) + (s.half_pixel ? 0.5F : 0)) * s.scale();
      t.positions.push_back(s.corners ? std::round(at) : std::floor(at));
    }
  }
  call.define_unary([taps](const std::string& name, const Tensor& x) { return ops::resample(name, x, taps); });
}

// Signed integers are weighted in steps of 1/1024.
constexpr int weight_bits = 10;

// The two neighbours of each output, and the weight of the second.
struct Neighbors {
  std::vector<double> first, second, weight;
};

Neighbors neighbors_of(const Stretch& s, bool fixed_point) {
  constexpr std::int64_t one = 1 << weight_bits;
  const std::int64_t step = (one * s.numerator() + s.denominator() / 2) / s.denominator();
  Neighbors n;
  for (std::int64_t i = 0; i < s.to; ++i) {
    const auto position = static_cast<float>(i);
    const double at =
        fixed_point ? std::ldexp(static_cast<double>(i * step + (s.half_pixel ? step / 2 - one / 2 : 0)), -weight_bits)
        : s.half_pixel ? (position + 0.5F) * s.scale() - 0.5F
                       : position * s.scale();
    n.first.push_back(std::max(std::floor(at), 0.0));
    n.second.push_back(std::ceil(at));
    n.weight.push_back((at - n.first.back()) * (fixed_point ? one : 1));
  }
  return n;
}

Tensor bilinear(const std::string& name, const Tensor& input, const std::array<Stretch, 2>& axes) {
  const Type type = input.type();
  const bool fixed_point = is_signed(type);
  const Type wide = !fixed_point ? f32 : type == i8 ? i32 : i64;
  const Expr one = ops::scalar(wide, fixed_point ? 1 << weight_bits : 1);
  const Shape shape{input.shape()[0], axes[0].to, axes[1].to, input.shape()[3]};
  return ops::generate(name, shape, [&](const std::vector<Expr>& index) {
    Expr positions[2][2], weights[2][2];
    for (int d = 0; d < 2; ++d) {
      const Neighbors n = neighbors_of(axes[d], fixed_point);
      const auto table = [&](const char* part, Type of, const std::vector<double>& values) {
        return ops::lookup(fmt::format("{}.{}_{}", name, part, "yx"[d]), of, values, index[1 + d]);
      };
      positions[d][0] = clamp(table("first", i32, n.first), 0, axes[d].from - 1);
      positions[d][1] = clamp(table("second", i32, n.second), 0, axes[d].from - 1);
      weights[d][1] = table("weight", wide, n.weight);
      weights[d][0] = one - weights[d][1];
    }
    const auto corner = [&](int y, int x) {
      const Expr part =
          cast(wide, input(index[0], positions[0][y], positions[1][x], index[3])) * weights[0][y] * weights[1][x];
      return type == u8 ? unfused(part) : part;
    };
    const Expr total = corner(0, 0) + corner(1, 0) + corner(0, 1) + corner(1, 1);
    if (!fixed_point) return cast(type, is_float(type) ? total : total + 0.5);
    const Expr magnitude = (abs(total) + (1 << (2 * weight_bits - 1))) >> (2 * weight_bits);
    return cast(type, select(total < 0, -magnitude, magnitude));
  });
}

void resize_bilinear(Call& call) {
  const std::array<Stretch, 2> axes = stretches<schema::ResizeBilinearOptions>(call);
  if (axes[0].corners && axes[0].half_pixel) unsupported("it sets both align_corners and half_pixel_centers");
  call.define_unary([axes](const std::string& name, const Tensor& x) { return bilinear(name, x, axes); });
}

// MediaPipe's transposed convolution with a bias. Its options are three 32-bit numbers.
std::vector<Tensor> convolution_transpose_bias(const CustomCall& call) {
  struct {
    std::int32_t padding, stride_x, stride_y;
  } o{};
  constexpr std::int32_t same = 1, valid = 2;
  const Inputs& in = call.inputs;
  if (call.options.size() >= sizeof o) std::memcpy(&o, call.options.data(), sizeof o);
  if ((o.padding != same && o.padding != valid) || o.stride_x < 1 || o.stride_y < 1)
    unsupported("its options hold no valid padding and strides");
  if (in.size() != 3 || !std::ranges::all_of(in, &Tensor::defined) || in[0].rank() != 4 || in[1].rank() != 4 ||
      in[2].shape() != Shape{in[1].shape()[0]}) {
    unsupported("it takes an image, a filter and a bias");
  }
  Window window{.stride = {o.stride_y, o.stride_x}};
  for (int d = 0; d < 2 && o.padding == same; ++d) {
    const std::int64_t total =
        std::max<std::int64_t>(in[1].shape()[1 + d] - (in[0].shape()[1 + d] - 1) % window.stride[d] - 1, 0);
    window.before.push_back(total / 2);
    window.after.push_back(total - total / 2);
  }
  const Tensor filter = transpose(call.name + ".weights", in[1], {1, 2, 3, 0});
  return {conv2d_transpose_nhwc(call.name, in[0], filter, window,
                                [&](const std::string& name, const Tensor& sums) { return add(name, sums, in[2]); })};
}

using enum BuiltinOperator;

constexpr Builtin builtins[] = {
    {AVERAGE_POOL_2D, 3, pool<average>},
    {BATCH_MATMUL, 5, batch_matmul},
    {CONV_2D, 8, convolution<schema::Conv2DOptions>},
    {CONV_3D, 1, convolution_3d},
    {DEPTHWISE_CONV_2D, 7, convolution<schema::DepthwiseConv2DOptions>},
    {FULLY_CONNECTED, 17, fully_connected, "no shuffled weights"},
    {L2_POOL_2D, 1, pool<root_mean_square>},
    {MAX_POOL_2D, 3, pool<largest>},
    {RESIZE_BILINEAR, 4, resize_bilinear},
    {RESIZE_NEAREST_NEIGHBOR, 4, resize_nearest},
    {TRANSPOSE_CONV, 5, transposed_convolution},
};

}  // namespace

std::span<const Builtin> layer_builtins() { return builtins; }

std::map<std::string, CustomOperator> known_custom_operators() {
  return {{"Convolution2DTransposeBias", convolution_transpose_bias}};
}

}  // namespace weft::tflite
