#pragma once

#include "weft/schedule.h"

namespace weft::testing {

/// A padded 3x3 convolution of an NHWC image, as a matrix product: both tiles prefetched into local memory, float4
/// arithmetic, and the reduction sliced over threads.
inline Schedule tiled_convolution(const Extents& image_shape, std::int64_t filters, Tail tail = Tail::pad) {
  Axis n{"n", image_shape[0]}, y{"y", image_shape[1]}, x{"x", image_shape[2]}, c{"c", image_shape[3]};
  Axis py{"py", y.length() + 2}, px{"px", x.length() + 2}, f{"f", filters}, ky{"ky", 3}, kx{"kx", 3};
  Tensor image = placeholder("image", f32, image_shape);
  Tensor weights = placeholder("weights", f32, {3, 3, c.length(), filters});
  Expr inside = py >= 1 && py <= y.length() && px >= 1 && px <= x.length();
  Tensor padded = compute("padded", {n, py, px, c}, select(inside, image(n, py - 1, px - 1, c), 0));
  Tensor out =
      compute("out", {n, y, x, f}, max(sum({ky, kx, c}, padded(n, y + ky, x + kx, c) * weights(ky, kx, c, f)), 0));

  Schedule s{Pipeline{"convolution", {image, weights}, {out}}};
  auto [mo, mt] = s[out].split(s[out].fuse({n, y, x}), 16, tail);
  auto [mi, tm] = s[out].split(mt, 4);
  auto [ko, kt] = s[out].split(s[out].fuse({ky, kx, c}), 32, tail);
  auto [ki, kr] = s[out].split(kt, 16);
  auto [ks, kv] = s[out].split(kr, 4);
  auto [no, nt] = s[out].split(f, 32, tail);
  auto [ni, nr] = s[out].split(nt, 16);
  auto [tn, nv] = s[out].split(nr, 4);
  s[out].bind_groups({mo, no}).bind_threads({ks, tm, tn});
  s[out].reorder({ko, ki, mi, ni, kv, nv}).unroll({ki, mi, ni, kv}).vectorize(nv);
  Tensor a = s[out].cache_read(padded, ko, {mt, kt});
  Tensor b = s[out].cache_read(weights, ko, {kt, nt});
  s[a].store_in(Memory::local).vectorize(kt, 4).pad_storage(kt, 4).prefetch(1);
  s[b].store_in(Memory::local).vectorize(nt, 4).prefetch(1);
  s[padded].compute_inline();
  return s;
}

}  // namespace weft::testing
