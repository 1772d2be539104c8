// Define an operator, say how it runs, and check it: an f16 depthwise convolution with a ReLU.

#include <weft/compile.h>
#include <weft/ops.h>

#include <cstdio>

using namespace weft;

int main() {
  // What to compute. A stage gives one element as an expression of its axes.
  Tensor image = placeholder("image", f16, {1, 112, 112, 32});
  Tensor filter = placeholder("filter", f16, {3, 3, 32});
  Tensor padded = pad("padded", image, {.before = {0, 1, 1, 0}, .after = {0, 1, 1, 0}, .value = 0});

  Axis n{"n", 1}, y{"y", 112}, x{"x", 112}, c{"c", 32}, ky{"ky", 3}, kx{"kx", 3};
  Tensor out = compute("out", {n, y, x, c}, max(sum({ky, kx}, padded(n, y + ky, x + kx, c) * filter(ky, kx, c)), 0));

  Pipeline depthwise{"depthwise", {image, filter}, {out}};

  // How to compute it. A group takes 8x8 pixels of 16 channels, and a thread takes one pixel of 4 channels.
  Schedule s{depthwise};
  auto [yo, yi] = s[out].split(y, 8);
  auto [xo, xi] = s[out].split(x, 8);
  auto [co, ci] = s[out].split(c, 16);
  auto [ct, cv] = s[out].split(ci, 4);
  s[out].bind_groups({n, yo, xo, co}).bind_threads({yi, xi, ct}).reorder({ky, kx, cv}).unroll({ky, kx}).vectorize(cv);
  // The group fills a 10x10x16 tile together. Weft adds the guards and the barrier.
  s[padded].compute_at(out, co).store_in(Memory::local);
  std::printf("%s\n", to_string(s).c_str());

  // Compiling proves the schedule safe. The evaluator computes the same thing straight from the definition.
  Jit run{s};
  std::vector<Buffer> inputs = random_inputs(depthwise);
  double error = relative_error(run(inputs)[0], evaluate(depthwise, inputs)[0]);
  std::printf("relative error against the evaluator: %.1e\n", error);
  std::printf("time: %.1f us\n", run.time(inputs));
  return error <= 1e-3 ? 0 : 1;
}
