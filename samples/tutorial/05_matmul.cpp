// A tiled matrix product. usage: tutorial_05_matmul [SIZE]

#include <weft/compile.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>

using namespace weft;

/// The evaluator would take minutes on a large product, so this checks the diagonal.
static double diagonal_error(const Buffer& a, const Buffer& b, const Buffer& c, std::int64_t size) {
  Buffer actual{f32, {size}};
  Buffer expected{f32, {size}};
  for (std::int64_t i = 0; i < size; ++i) {
    double total = 0;
    for (std::int64_t k = 0; k < size; ++k) total += a.get(i * size + k) * b.get(k * size + i);
    expected.set(i, total);
    actual.set(i, c.get(i * size + i));
  }
  return relative_error(actual, expected);
}

int main(int argc, char** argv) {
  const std::int64_t size = argc > 1 ? std::atol(argv[1]) : 200;
  if (size < 1 || size > 16384) {
    std::fprintf(stderr, "usage: %s [SIZE], with SIZE from 1 to 16384\n", argv[0]);
    return 2;
  }

  Tensor a = placeholder("a", f32, {size, size});
  Tensor b = placeholder("b", f32, {size, size});
  Axis m{"m", size}, n{"n", size}, k{"k", size};
  Tensor c = compute("c", {m, n}, sum({k}, a(m, k) * b(k, n)));
  Pipeline matmul{"matmul", {a, b}, {c}};

  // A group computes 128x128 outputs, and takes 8 steps of k at a time.
  Schedule s{matmul};
  auto [mo, no, mt, nt] = s[c].tile(m, n, 128, 128, Tail::pad);
  auto [ko, kt] = s[c].split(k, 8, Tail::pad);

  // Each of its 16x16 threads holds 8x8 sums, as four blocks of 4x4. Neighbouring threads then read neighbouring
  // float4s of local memory.
  auto [mi, m_rest] = s[c].split(mt, 64);
  auto [ni, n_rest] = s[c].split(nt, 64);
  auto [m_thread, mv] = s[c].split(m_rest, 4);
  auto [n_thread, nv] = s[c].split(n_rest, 4);
  s[c].bind_groups({mo, no}).bind_threads({m_thread, n_thread});
  s[c].reorder({ko, kt, mi, mv, ni, nv}).unroll({kt, mi, mv, ni}).vectorize(nv);

  // The next tiles are loaded into registers while this step multiplies. The tile of `a` is read along its rows but
  // stored by columns, with padding that spreads those stores over the memory banks.
  Tensor a_tile = s[c].cache_read(a, ko, {mt, kt});
  Tensor b_tile = s[c].cache_read(b, ko, {kt, nt});
  s[a_tile].store_in(Memory::local).transform_layout({kt, mt}).pad_storage(mt, 4).vectorize(kt, 4).prefetch(1);
  s[b_tile].store_in(Memory::local).vectorize(nt, 4).prefetch(1);

  Jit run{s};
  const std::vector<Buffer> inputs = random_inputs(matmul);
  const double error = size <= 256 ? relative_error(run(inputs)[0], evaluate(matmul, inputs)[0])
                                   : diagonal_error(inputs[0], inputs[1], run(inputs)[0], size);
  const double microseconds = run.time(inputs);
  std::printf("matmul %ld: relative error %.1e, %.1f us, %.3f TFLOP/s\n", static_cast<long>(size), error, microseconds,
              2 * std::pow(size, 3) / microseconds / 1e6);
  return error <= 1e-5 ? 0 : 1;
}
