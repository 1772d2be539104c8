#pragma once

#include <cstdint>
#include <vector>

#include "runtime/plan.h"

namespace weft::ir {

/// A tensor in image memory, and the launches from its first use to its last.
struct ImageSlot {
  runtime::Image image;
  int first = 0;
  int last = 0;
  std::uint32_t shared = 0;  // which of the plan's images holds it, in its top left corner
};

/// Sets `shared` so that slots which are live together get different images, and returns those. The slots must be in
/// the order of their first launches.
std::vector<runtime::Image> share_images(std::vector<ImageSlot>& slots);

}  // namespace weft::ir
