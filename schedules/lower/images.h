#pragma once

// Stages in image memory. Position p of the storage is channel p % 4 of texel p / 4, and the texels fill rows.

#include "schedules/state.h"
#include "weft/target.h"

namespace weft::ir {

constexpr int texel_channels = 4;

/// Whether `elements` positions fit one of the target's images.
bool fits_image(std::int64_t elements, const Target& target);

/// Sets the `row` of each of the kernel's images, which depends only on the image's owner and the target.
void shape_images(const ScheduleState& schedule, Kernel& kernel, const Target& target);

/// Whether `position` is `lane` plus a multiple of four.
bool runs_along_texels(const Expr& position, const Axis& lane);

/// How a kernel's store to its image fills texels.
struct TexelStore {
  /// The loop that runs over the channels of one texel or of several. Null if each store has a texel to itself.
  Stmt lanes;
  /// Whether some of a texel's channels may be left out. They are then padding: as the first channel is always among
  /// those stored, a second store to the texel would write that element twice, which the verifier refuses.
  bool is_partial = false;
};

/// Nothing if the root, which is in image memory, is not seen to be written a whole texel at a time.
std::optional<TexelStore> find_texel_store(const Kernel& kernel);

}  // namespace weft::ir
