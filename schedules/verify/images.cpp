#include "schedules/lower/images.h"

#include "dsl/error.h"
#include "schedules/verify/checks.h"

namespace weft::ir::proof {
namespace {

void check_size(const Kernel& kernel, const KernelBuffer& image, const Target& target) {
  const std::int64_t width = image.row / texel_channels;
  const std::int64_t height = image.elements / image.row;
  if (width <= target.image_width && height <= target.image_height) return;
  const std::string allowed =
      fits_image(1, target) ? fmt::format("allows {}x{}", target.image_width, target.image_height) : "allows no images";
  fail("device-limit", kernel.root->where,
       fmt::format("stage '{}' needs an image of {} texels, but target '{}' {}", image.owner.name(), width * height,
                   target.name, allowed),
       {"the limits are the fields 'image_width' and 'image_height' of the target's profile"});
}

}  // namespace

void check_images(const Kernel& kernel, const Target& target) {
  for (const KernelBuffer& buffer : kernel.buffers) {
    if (buffer.memory == Memory::image) check_size(kernel, buffer, target);
  }
  const KernelBuffer& result = kernel.buffer(kernel.root);
  if (result.memory != Memory::image) return;
  for (const KernelBuffer& buffer : kernel.buffers) {
    if (buffer.owner != result.owner || &buffer == &result) continue;
    fail("image-access", kernel.root->where,
         fmt::format("the kernel of stage '{}' both reads and writes the image of '{}'", kernel.root.name(),
                     result.owner.name()),
         {fmt::format("it reads '{}', which is written in place there too", buffer.tensor.name())});
  }
  if (find_texel_store(kernel)) return;
  fail("image-access", kernel.root->where,
       fmt::format("stage '{}' does not write whole texels of the image of '{}'", kernel.root.name(),
                   result.owner.name()),
       {"a texel is four elements along the last dimension of the storage, and one thread writes them at once",
        "split that dimension by a multiple of 4, and vectorize the inner loop"});
}

}  // namespace weft::ir::proof
