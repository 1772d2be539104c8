// Reductions across threads: a row softmax in one kernel.

#include "check.h"

using namespace weft;

int main() {
  Tensor logits = placeholder("logits", f32, {37, 1000});
  Axis row{"row", 37}, column{"column", 1000}, k{"k", 1000};
  Tensor peak = compute("peak", {row}, max_over({k}, logits(row, k)));
  Tensor total = compute("total", {row}, sum({k}, exp(logits(row, k) - peak(row))));
  Tensor out = compute("out", {row, column}, exp(logits(row, column) - peak(row)) / total(row));

  // A group of 128 threads takes a row.
  Schedule s{Pipeline{"softmax", {logits}, {out}}};
  auto [step, thread] = s[out].split(column, 128);
  s[out].bind_groups({row}).bind_threads({thread});

  // Binding a reduction loop to threads makes each reduce its own share, and then combines the shares through local
  // memory. Threads past the end of the row hold the identity.
  for (const Tensor& reduction : {total, peak}) {
    auto [k_step, k_thread] = s[reduction].split(k, 128);
    s[reduction].compute_at(out, row).bind_threads({k_thread});
  }

  std::printf("%s\n", to_string(s).c_str());
  return check(s, 1e-5) ? 0 : 1;
}
