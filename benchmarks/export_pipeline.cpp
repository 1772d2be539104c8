// usage: export_pipeline NAME BATCH f32|f16 FILE.json
//
// Writes a pipeline with its weights, for `autosched` to tune and for benchmarks/compare to give to the peers. NAME is
// zoo:NAME, op:SPEC, or one of three operators that the library lacks: conv3d, warp and attention. The NAME
// `varied` gives eight unlike kernels of fixed sizes, on which to compare searches, and `segmenter` a network for
// images of any size, for lengths_benchmark.

#include <fmt/core.h>

#include <fstream>

#include "dsl/ir.h"
#include "dsl/ops/spec.h"
#include "dsl/types.h"
#include "weft/model.h"
#include "weft/ops.h"

namespace {

using namespace weft;

Pipeline conv3d(std::int64_t batch, Type type) {
  const Axis n{"n", batch}, z{"z", 8}, y{"y", 56}, x{"x", 56}, f{"f", 64};
  const Axis kz{"kz", 3}, ky{"ky", 3}, kx{"kx", 3}, c{"c", 32};
  const Tensor clip = placeholder("clip", type, {batch, 8, 56, 56, 32});
  const Tensor weights = constant("weights", Buffer::random(type, {3, 3, 3, 32, 64}));
  const Tensor padded = pad("padded", clip, {{0, 1, 1, 1, 0}, {0, 1, 1, 1, 0}});
  const Expr total = sum({kz, ky, kx, c}, padded(n, z + kz, y + ky, x + kx, c) * weights(kz, ky, kx, c, f));
  return {"conv3d", {clip}, {compute("out", {n, z, y, x, f}, total)}};
}

// Samples an image bilinearly, up to four pixels from each output pixel. The border repeats.
Pipeline warp(std::int64_t batch, Type type) {
  constexpr int side = 256, channels = 16, reach = 4;
  const Axis n{"n", batch}, y{"y", side}, x{"x", side}, c{"c", channels};
  const Tensor image = placeholder("image", type, {batch, side, side, channels});
  const Tensor flow = placeholder("flow", type, {batch, side, side, 2});
  const Expr dx = cast(f32, flow(n, y, x, 0)) * reach, dy = cast(f32, flow(n, y, x, 1)) * reach;
  const auto pixel = [&](int down, int right) {
    const auto moved = [](const Axis& axis, const Expr& by) {
      return cast(i32, clamp(cast(f32, axis) + by, 0, side - 1));
    };
    return cast(f32, image(n, clamp(moved(y, floor(dy) + down), 0, side - 1),
                           clamp(moved(x, floor(dx) + right), 0, side - 1), c));
  };
  const auto mix = [](const Expr& a, const Expr& b, const Expr& at) { return a + (b - a) * (at - floor(at)); };
  const Expr value = mix(mix(pixel(0, 0), pixel(0, 1), dx), mix(pixel(1, 0), pixel(1, 1), dx), dy);
  return {"warp", {image, flow}, {compute("out", {n, y, x, c}, cast(type, value))}};
}

Pipeline attention(std::int64_t batch, Type type) {
  constexpr int length = 512, depth = 64;
  const Axis b{"b", batch}, i{"i", length}, j{"j", length}, k{"k", length}, d{"d", depth};
  const Tensor queries = placeholder("queries", type, {batch, length, depth});
  const Tensor keys = placeholder("keys", type, {batch, length, depth});
  const Tensor scores = compute("scores", {b, i, j}, sum({d}, queries(b, i, d) * keys(b, j, d)) * 0.125);
  const Tensor peak = compute("peak", {b, i}, max_over({k}, scores(b, i, k)));
  const Tensor total = compute("total", {b, i}, sum({k}, exp(scores(b, i, k) - peak(b, i))));
  return {"attention", {queries, keys}, {compute("out", {b, i, j}, exp(scores(b, i, j) - peak(b, i)) / total(b, i))}};
}

Pipeline segmenter(std::int64_t batch, Type type) {
  const Tensor image = placeholder("image", type, {batch, Extent("height", 16, 1024), Extent("width", 16, 1024), 3});
  std::uint64_t seed = 0;
  const auto weights = [&](const Shape& shape) { return constant("weights", Buffer::random(type, shape, ++seed)); };
  const auto layer = [&](const std::string& name, const Tensor& x, std::int64_t side, std::int64_t filters,
                         int stride) {
    const Window window{.stride = {stride}, .before = {side / 2}, .after = {side / 2}};
    const Tensor sums = conv2d_nhwc(name + ".sum", x, weights({side, side, x.shape().back(), filters}), window);
    return relu6(name, add(name + ".biased", sums, weights({filters})));
  };
  Tensor x = layer("second", layer("stem", image, 3, 32, 2), 3, 32, 1);
  x = max_pool2d_nhwc("pool", x, {3, 3}, {.stride = {2}, .before = {1}, .after = {1}});
  x = relu6("depthwise", depthwise_conv2d_nhwc("depthwise.sum", layer("expand", x, 1, 128, 1), weights({3, 3, 128, 1}),
                                               {.before = {1}, .after = {1}}));
  x = layer("deep", layer("project", x, 1, 64, 1), 3, 64, 1);
  x = conv2d_transpose_nhwc("up", x, weights({2, 2, 64, 32}), {.stride = {2}});
  return {"segmenter", {image}, {layer("classes", x, 1, 8, 1)}};
}

Pipeline named(const std::string& name, std::int64_t batch, Type type) {
  if (name.starts_with("zoo:")) return zoo(name.substr(4), batch, type);
  if (name.starts_with("op:")) return ops::pipeline_from_spec(name.substr(3), type);
  if (name == "conv3d") return conv3d(batch, type);
  if (name == "warp") return warp(batch, type);
  if (name == "attention") return attention(batch, type);
  if (name == "segmenter") return segmenter(batch, type);
  throw std::invalid_argument("'" + name + "' is not zoo:NAME, op:SPEC, conv3d, warp, attention or segmenter");
}

std::vector<Pipeline> varied(Type type) {
  std::vector<Pipeline> pipelines;
  for (const char* spec :
       {"conv2d_nhwc,input=1x14x14x512,filters=512,kernel=1", "conv2d_nhwc,input=32x28x28x128,filters=128,kernel=1",
        "conv2d_nhwc,input=1x56x56x64,filters=128,kernel=3,stride=2,pad=1",
        "conv2d_nhwc,input=8x28x28x128,filters=256,kernel=3,stride=2,pad=1,dtype=f16",
        "conv2d_transpose_nhwc,input=1x32x32x128,filters=64,kernel=2,stride=2",
        "depthwise_conv2d_nhwc,input=8x56x56x128,kernel=3,pad=1",
        "max_pool2d_nhwc,input=8x112x112x64,kernel=3,stride=2,pad=1", "matmul,m=1024,n=1024,k=1024"}) {
    const Pipeline one = ops::pipeline_from_spec(spec, type);
    const Tensor& out = one.outputs()[0];
    pipelines.emplace_back(spec, one.inputs(), std::vector{compute(spec, out.axes(), out->body)});
  }
  return pipelines;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::optional<Type> type = argc == 5 ? parse_type(argv[3]) : std::nullopt;
  if (!type) throw std::invalid_argument("usage: export_pipeline NAME BATCH f32|f16 FILE.json");
  const std::string json = to_json(
      argv[1] == std::string_view("varied") ? varied(*type) : std::vector{named(argv[1], std::stoll(argv[2]), *type)});
  if (!(std::ofstream(argv[4]) << json << std::flush))
    throw std::runtime_error(fmt::format("cannot write '{}'", argv[4]));
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 2;
}
