// Schedule an operator of the library by hand: a strided depthwise convolution that needs no local memory.

#include <weft/ops.h>

#include "check.h"

using namespace weft;

int main() {
  Tensor image = placeholder("image", f32, {1, 57, 57, 64});
  Tensor filter = constant("filter", Buffer::random(f32, {3, 3, 64, 1}));
  Tensor out = depthwise_conv2d_nhwc("out", image, filter, {.stride = {2}, .before = {1}, .after = {1}});
  Pipeline pipeline{"depthwise_conv2d_nhwc", {image}, {out}};

  // A library operator is ordinary DSL. Its header lists its loops and the names of its stages.
  Schedule s{pipeline};
  const std::vector<Axis> loops = s[out].loops();
  const Axis &n = loops[0], &y = loops[1], &x = loops[2], &c = loops[3], &ky = loops[4], &kx = loops[5];

  // A thread computes 2x2 pixels of 4 channels, so that its windows overlap in registers. 2 does not divide the 29
  // rows, and the last tile is guarded.
  auto [yo, xo, yi, xi] = s[out].tile(y, x, 2, 2);
  auto [co, cv] = s[out].split(c, 4);
  // Neighbouring threads take neighbouring channels, and so read neighbouring memory.
  auto [group, thread] = s[out].split(s[out].fuse({n, yo, xo, co}), 128);
  s[out].bind_groups({group}).bind_threads({thread});
  s[out].reorder({ky, kx, yi, xi, cv}).unroll({ky, kx, yi, xi}).vectorize(cv);

  // Padding becomes a condition on each load.
  s[pipeline.stage("out.padded")].compute_inline();

  std::printf("%s\n", to_string(s).c_str());
  return check(s, 1e-5) ? 0 : 1;
}
