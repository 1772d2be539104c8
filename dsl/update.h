#pragma once

#include <optional>
#include <vector>

#include "weft/pipeline.h"

namespace weft::ir {

/// The only part in which a state and its next value differ: `values`, with its first element at `origin`.
struct UpdateWindow {
  Tensor values;
  std::vector<Expr> origin;  // i32s that use no axis. What of the window falls outside the next value is dropped
};

/// Found by structure, if `next` is an `update` of `old`, or the `concat` of `old` and one more tensor.
std::optional<UpdateWindow> find_window(const Tensor& old, const Tensor& next);

}  // namespace weft::ir
