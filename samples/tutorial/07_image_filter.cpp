// Two stages in one kernel, on 8-bit pixels, with a scalar that is given at run time: a blur and a threshold.

#include "check.h"

using namespace weft;

int main() {
  const std::int64_t height = 270, width = 481;
  Tensor image = placeholder("image", u8, {height, width});
  // Each call checks the range, so proofs may rely on it.
  Param threshold{"threshold", u16, 0, 255};

  // Clamping repeats the edge. Without it the verifier would refuse the read.
  Axis y{"y", height}, x{"x", width};
  const auto pixel = [&](int dx) { return cast(u16, image(y, clamp(x + dx, 0, width - 1))); };
  Tensor across = compute("across", {y, x}, pixel(-1) + 2 * pixel(0) + pixel(1));
  const auto row = [&](int dy) { return across(clamp(y + dy, 0, height - 1), x); };
  Expr blurred = (row(-1) + 2 * row(0) + row(1) + 8) / 16;
  Tensor out = compute("out", {y, x}, cast(u8, select(blurred > threshold, blurred, 0)));

  Schedule s{Pipeline{"blur", {image}, {out}, {threshold}}};
  auto [yo, xo, yi, xi] = s[out].tile(y, x, 16, 64);
  auto [x_thread, xv] = s[out].split(xi, 4);
  s[out].bind_groups({yo, xo}).bind_threads({yi, x_thread}).vectorize(xv);

  // Each group computes the 18 rows of 'across' that its 16 rows need, and its threads share them.
  s[across].compute_at(out, xo).store_in(Memory::local);

  // The generated code is meant to be read.
  std::printf("%s\n", compile(s, Target::named("opencl")).source().c_str());
  return check(s, 0, {100}) ? 0 : 1;
}
