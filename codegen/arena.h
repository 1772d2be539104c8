#pragma once

#include <cstdint>
#include <vector>

namespace weft::ir {

/// A tensor between kernels, and the launches from its first write to its last read.
struct ArenaSlot {
  std::uint64_t bytes = 0;
  int first = 0;
  int last = 0;
  std::uint64_t offset = 0;
};

/// Sets the offsets so that slots which are live together do not overlap, and returns the arena's size.
std::uint64_t plan_arena(std::vector<ArenaSlot>& slots);

}  // namespace weft::ir
