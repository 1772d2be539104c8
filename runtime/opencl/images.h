// A plan's images on a device.
#pragma once

#include "runtime/opencl/driver.h"
#include "runtime/plan.h"

namespace weft::runtime {

/// With `contents`, which are `image.bytes()` long, it is a read-only copy of them.
Handle<cl_mem> create_image(const Driver& driver, const Image& image, const void* contents);

/// Fills the image with NaNs, and waits.
void poison_image(const Driver& driver, const Image& image, cl_mem handle);

}  // namespace weft::runtime
