#pragma once

#include "dsl/types.h"
#include "weft/ops.h"
#include "weft/pipeline.h"

namespace weft::testing {

/// Convolution, depthwise, pooling, concatenation, transposed convolution and elementwise layers.
inline Pipeline small_network(Type type) {
  const auto weights = [&](const std::string& name, const Shape& shape) {
    Buffer values = Buffer::random(type, shape);
    for (std::int64_t i = 0; i < values.size(); ++i) values.set(i, values.get(i) / 4);
    return constant(name, values);
  };
  const Window same{.before = {1, 1}, .after = {1, 1}};
  const Tensor input = placeholder("input", type, {1, 6, 6, 3});
  const Tensor stem = relu("stem", conv2d_nhwc("stem_sum", input, weights("w0", {3, 3, 3, 8}), same));
  const Tensor blurred = depthwise_conv2d_nhwc("blurred", stem, weights("w1", {3, 3, 8, 1}), same);
  const Tensor pooled = max_pool2d_nhwc("pooled", blurred, {2, 2}, {.stride = {2, 2}});
  const Tensor joined = concat("joined",
                               {conv2d_nhwc("left", pooled, weights("w2", {1, 1, 8, 4})),
                                conv2d_nhwc("right", pooled, weights("w3", {3, 3, 8, 28}), same)},
                               3);
  const Tensor up = conv2d_transpose_nhwc("up", joined, weights("w4", {2, 2, 32, 8}), {.stride = {2, 2}});
  const Tensor sum = relu6("sum", add("skip", up, stem));
  return {"small", {input}, {average_pool2d_nhwc("out", sum, {3, 3})}};
}

}  // namespace weft::testing
