#include "codegen/arena.h"

#include <algorithm>

#include "dsl/types.h"
#include "runtime/plan.h"

namespace weft::ir {

uint64_t plan_arena(std::vector<ArenaSlot>& slots) {
  std::vector<ArenaSlot*> order;
  int launches = 0;
  for (ArenaSlot& slot : slots) {
    order.push_back(&slot);
    launches = std::max(launches, slot.last + 1);
  }
  // Largest first, each in the lowest gap that it fits.
  std::stable_sort(order.begin(), order.end(),
                   [](const ArenaSlot* a, const ArenaSlot* b) { return a->bytes > b->bytes; });
  std::vector<std::vector<const ArenaSlot*>> live(launches);
  uint64_t size = 0;
  for (ArenaSlot* slot : order) {
    std::vector<const ArenaSlot*> neighbours;
    for (int launch = slot->first; launch <= slot->last; ++launch) {
      for (const ArenaSlot* other : live[launch]) {
        if (launch == slot->first || launch == other->first) neighbours.push_back(other);
      }
      live[launch].push_back(slot);
    }
    std::sort(neighbours.begin(), neighbours.end(),
              [](const ArenaSlot* a, const ArenaSlot* b) { return a->offset < b->offset; });
    for (const ArenaSlot* other : neighbours) {
      if (slot->offset + slot->bytes <= other->offset) break;
      slot->offset = std::max<uint64_t>(
          slot->offset, round_up(static_cast<int64_t>(other->offset + other->bytes), runtime::buffer_alignment));
    }
    size = std::max(size, slot->offset + slot->bytes);
  }
  return size;
}

}  // namespace weft::ir
