#include "codegen/plan/image_pool.h"

#include <algorithm>

namespace weft::ir {

std::vector<runtime::Image> share_images(std::vector<ImageSlot>& slots) {
  std::vector<runtime::Image> images;
  std::vector<int> last_use;
  for (ImageSlot& slot : slots) {
    // The free image that has to grow the least, unless a new one costs less than that.
    runtime::Image chosen = slot.image;
    uint64_t least_growth = slot.image.bytes() + 1;
    slot.shared = static_cast<uint32_t>(images.size());
    for (uint32_t i = 0; i < images.size() && !slot.image.constant; ++i) {
      runtime::Image grown = images[i];
      if (last_use[i] >= slot.first || grown.constant || grown.channel_bits != slot.image.channel_bits) continue;
      grown.width = std::max(grown.width, slot.image.width);
      grown.height = std::max(grown.height, slot.image.height);
      const uint64_t growth = grown.bytes() - images[i].bytes();
      if (growth > least_growth || (growth == least_growth && grown.bytes() >= chosen.bytes())) continue;
      chosen = grown;
      least_growth = growth;
      slot.shared = i;
    }
    images.resize(std::max<size_t>(images.size(), slot.shared + 1));
    last_use.resize(images.size());
    images[slot.shared] = chosen;
    last_use[slot.shared] = slot.last;
  }
  return images;
}

}  // namespace weft::ir
