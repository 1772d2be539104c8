// A convolution as a tiled matrix product: filters by pixels, summed over channels and the window.

#include <weft/ops.h>

#include "check.h"

using namespace weft;

int main() {
  Tensor image = placeholder("image", f32, {1, 20, 29, 29});
  Tensor filter = constant("filter", Buffer::random(f32, {44, 20, 3, 3}));
  Tensor out = conv2d_nchw("out", image, filter, {.before = {1}, .after = {1}});
  Pipeline pipeline{"conv2d_nchw", {image}, {out}};
  Tensor padded = pipeline.stage("out.padded");

  Schedule s{pipeline};
  const std::vector<Axis> loops = s[out].loops();
  const Axis &n = loops[0], &f = loops[1], &y = loops[2], &x = loops[3], &c = loops[4], &ky = loops[5], &kx = loops[6];

  // None of these factors divides its loop. With Tail::pad the tiles are filled with zeros, and the inner loops need no
  // guard.
  auto [po, pt] = s[out].split(s[out].fuse({n, y, x}), 64, Tail::pad);
  auto [fo, ft] = s[out].split(f, 32, Tail::pad);
  auto [ko, kt] = s[out].split(s[out].fuse({c, ky, kx}), 16, Tail::pad);

  // A thread sums 4 filters by 4 pixels.
  auto [pi, p_thread] = s[out].split(pt, 16);
  auto [f_thread, fv] = s[out].split(ft, 4);
  s[out].bind_groups({po, fo}).bind_threads({f_thread, p_thread});
  s[out].reorder({ko, kt, pi, fv}).unroll({kt, pi}).vectorize(fv);

  // compute_at would store a box of the image, which for a run of fused pixels is as wide as the image. cache_read
  // stores what is read at each point of the loops that you list, so it is always the size of the tile.
  Tensor pixels = s[out].cache_read(padded, ko, {kt, pt});
  s[pixels].store_in(Memory::local);
  s[padded].compute_inline();

  // At the root, the same primitive packs constant weights when compiling, in the order that the kernel reads them.
  s[out].cache_read(filter, {fo, ko, kt, ft});

  std::printf("%s\n", to_string(s).c_str());
  return check(s, 1e-5) ? 0 : 1;
}
