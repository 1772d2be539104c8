// The zoo, whose layers are written with the public API. Batch norms are folded, as they are when a network is
// deployed.

#include <cmath>
#include <string>

#include "models/precision.h"
#include "weft/model.h"
#include "weft/ops.h"

namespace weft {
namespace {

using Activation = Tensor (*)(const std::string&, const Tensor&, Location);
constexpr Activation linear = nullptr;
constexpr std::int64_t classes = 1000;

std::int64_t channels_of(const Tensor& x) { return x.shape().back(); }

Window centered(std::int64_t size, std::int64_t stride = 1) { return {{stride}, {}, {size / 2}, {size / 2}}; }

// A 3x3 window as TensorFlow pads it, on an even extent.
Window tensorflow_same(std::int64_t stride) { return {{stride}, {}, {stride == 1 ? 1 : 0}, {1}}; }

// Layers with seeded weights, scaled so that each keeps the mean square of its input.
class Layers {
 public:
  explicit Layers(Type type) : type_(type) {}

  Tensor conv(const std::string& name, const Tensor& x, std::int64_t filters, std::int64_t size, const Window& window,
              Activation activation, double gain = 1) {
    const Tensor filter =
        weights(name, {size, size, channels_of(x), filters}, size * size * channels_of(x), activation, gain);
    return finish(name, conv2d_nhwc(name + ".sum", x, filter, window), activation);
  }

  Tensor pointwise(const std::string& name, const Tensor& x, std::int64_t filters, Activation activation,
                   double gain = 1) {
    return conv(name, x, filters, 1, {}, activation, gain);
  }

  Tensor depthwise(const std::string& name, const Tensor& x, std::int64_t stride) {
    const Tensor filter = weights(name, {3, 3, channels_of(x), 1}, 9, relu6);
    return finish(name, depthwise_conv2d_nhwc(name + ".sum", x, filter, tensorflow_same(stride)), relu6);
  }

  Tensor upsample(const std::string& name, const Tensor& x, std::int64_t filters) {
    const Tensor filter = weights(name, {2, 2, channels_of(x), filters}, channels_of(x), linear);
    return conv2d_transpose_nhwc(name, x, filter, {.stride = {2}}, [&](const std::string& last, const Tensor& sums) {
      return finish(last, sums, linear);
    });
  }

  Tensor classify(const Tensor& features) {
    const Tensor pooled = mean("pool", features, {1, 2});
    const Tensor matrix = weights("logits", {classes, channels_of(pooled)}, channels_of(pooled), linear);
    return softmax("probabilities", finish("logits", dense("logits.sum", pooled, matrix), linear));
  }

 private:
  Tensor seeded(const std::string& name, const Shape& shape, double bound) {
    Buffer values = Buffer::random(type_, shape, ++seed_);
    for (std::int64_t i = 0; i < values.size(); ++i) values.set(i, values.get(i) * bound);
    return constant(name, std::move(values));
  }

  // Uniform values in [-b, b) have the variance b^2 / 3, and a rectifier halves the mean square.
  Tensor weights(const std::string& name, const Shape& shape, std::int64_t terms, Activation activation,
                 double gain = 1) {
    return seeded(name + ".weights", shape,
                  gain * std::sqrt((activation == linear ? 3.0 : 6.0) / static_cast<double>(terms)));
  }

  Tensor finish(const std::string& name, const Tensor& sums, Activation activation) {
    const Tensor bias = seeded(name + ".bias", {channels_of(sums)}, 0.1);
    return activation == linear ? add(name, sums, bias)
                                : activation(name, add(name + ".biased", sums, bias), Location::current());
  }

  Type type_;
  std::uint64_t seed_ = 0;
};

// A residual branch is damped, so that the sum of many does not blow up.
constexpr double branch_gain = 0.5;

Tensor mobilenet_v1(Layers& layers, const Tensor& image) {
  Tensor x = layers.conv("stem", image, 32, 3, tensorflow_same(2), relu6);
  int block = 0;
  for (std::int64_t filters : {64, 128, 128, 256, 256, 512, 512, 512, 512, 512, 512, 1024, 1024}) {
    const std::string name = "block" + std::to_string(++block);
    const std::int64_t stride = block > 1 && filters > channels_of(x) ? 2 : 1;
    x = layers.pointwise(name + ".pointwise", layers.depthwise(name + ".depthwise", x, stride), filters, relu6);
  }
  return layers.classify(x);
}

Tensor mobilenet_v2(Layers& layers, const Tensor& image) {
  struct Sequence {
    std::int64_t expansion, filters, blocks, stride;
  };
  constexpr Sequence sequences[] = {{1, 16, 1, 1}, {6, 24, 2, 2},  {6, 32, 3, 2}, {6, 64, 4, 2},
                                    {6, 96, 3, 1}, {6, 160, 3, 2}, {6, 320, 1, 1}};
  Tensor x = layers.conv("stem", image, 32, 3, tensorflow_same(2), relu6);
  int block = 0;
  for (const Sequence& s : sequences) {
    for (int i = 0; i < s.blocks; ++i) {
      const std::string name = "block" + std::to_string(++block);
      Tensor y = s.expansion == 1 ? x : layers.pointwise(name + ".expand", x, channels_of(x) * s.expansion, relu6);
      y = layers.depthwise(name + ".depthwise", y, i == 0 ? s.stride : 1);
      y = layers.pointwise(name + ".project", y, s.filters, linear, i == 0 ? 1 : branch_gain);
      x = i == 0 ? y : add(name, x, y);
    }
  }
  return layers.classify(layers.pointwise("head", x, 1280, relu6));
}

Tensor resnet18(Layers& layers, const Tensor& image) {
  Tensor x =
      max_pool2d_nhwc("stem.pool", layers.conv("stem", image, 64, 7, centered(7, 2), relu), {3, 3}, centered(3, 2));
  int block = 0;
  for (std::int64_t filters : {64, 64, 128, 128, 256, 256, 512, 512}) {
    const std::string name = "block" + std::to_string(++block);
    const std::int64_t stride = filters / channels_of(x);
    Tensor y = layers.conv(name + ".conv1", x, filters, 3, centered(3, stride), relu);
    y = layers.conv(name + ".conv2", y, filters, 3, centered(3), linear, branch_gain);
    if (stride > 1) x = layers.conv(name + ".shortcut", x, filters, 1, centered(1, stride), linear);
    x = relu(name, add(name + ".add", x, y));
  }
  return layers.classify(x);
}

Tensor squeezenet1_1(Layers& layers, const Tensor& image) {
  Tensor x = layers.conv("stem", image, 64, 3, {.stride = {2}}, relu);
  int fire = 1;
  for (std::int64_t squeezed : {16, 16, 32, 32, 48, 48, 64, 64}) {
    const std::string name = "fire" + std::to_string(++fire);
    if (fire == 2 || fire == 4 || fire == 6) x = max_pool2d_nhwc(name + ".pool", x, {3, 3}, {.stride = {2}});
    x = layers.pointwise(name + ".squeeze", x, squeezed, relu);
    x = concat(name,
               {layers.pointwise(name + ".expand1", x, 4 * squeezed, relu),
                layers.conv(name + ".expand3", x, 4 * squeezed, 3, centered(3), relu)},
               -1);
  }
  return softmax("probabilities", mean("logits", layers.pointwise("head", x, classes, relu), {1, 2}));
}

// One level of a U-Net, and every level below it.
Tensor unet_level(Layers& layers, const Tensor& input, int level) {
  const std::int64_t filters = 32 << level;
  const auto double_conv = [&](const std::string& name, const Tensor& x) {
    return layers.conv(name + ".conv2", layers.conv(name + ".conv1", x, filters, 3, centered(3), relu), filters, 3,
                       centered(3), relu);
  };
  const std::string down = "down" + std::to_string(level), up = "up" + std::to_string(level);
  Tensor skip = double_conv(down, input);
  if (level == 4) return skip;
  const Tensor below = unet_level(layers, max_pool2d_nhwc(down + ".pool", skip, {2, 2}, {.stride = {2}}), level + 1);
  return double_conv(up, concat(up + ".concat", {skip, layers.upsample(up, below, filters)}, -1));
}

Tensor unet(Layers& layers, const Tensor& image) {
  return sigmoid("mask", layers.pointwise("logits", unet_level(layers, image, 0), 1, linear));
}

struct Network {
  std::string_view name;
  std::int64_t image_size;
  Tensor (*build)(Layers&, const Tensor& image);
};
constexpr Network networks[] = {{"mobilenet_v1", 224, mobilenet_v1},
                                {"mobilenet_v2", 224, mobilenet_v2},
                                {"resnet18", 224, resnet18},
                                {"squeezenet1_1", 224, squeezenet1_1},
                                {"unet", 256, unet}};

}  // namespace

Pipeline zoo(std::string_view name, std::int64_t batch, Type type) {
  if (type != f32 && type != f16)
    throw Error({"bad-option", "the zoo's networks are f32 or f16, not " + to_string(type)});
  if (batch < 1) throw Error({"bad-option", "the batch is at least 1, not " + std::to_string(batch)});
  std::string names;
  for (const Network& network : networks) {
    if (network.name == name) {
      Layers layers(type);
      const Tensor image = placeholder("image", type, {batch, network.image_size, network.image_size, 3});
      return models::assign_precision({std::string(name), {image}, {network.build(layers, image)}}, {.own_outputs = 1});
    }
    names += (names.empty() ? "" : ", ") + std::string(network.name);
  }
  throw Error({.code = "bad-source",
               .message = "the zoo has no network '" + std::string(name) + "'",
               .notes = {"it has " + names}});
}

}  // namespace weft
