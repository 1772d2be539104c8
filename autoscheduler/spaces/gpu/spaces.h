#pragma once

// The kinds of space for OpenCL targets.

#include "autoscheduler/spaces/knob_space.h"

namespace weft::autoscheduler {

std::unique_ptr<Space> make_contraction_space(const Subject& subject);
/// Null unless the target has an instruction for the contraction's products.
std::unique_ptr<Space> make_intrinsic_space(const Subject& subject);
std::unique_ptr<Space> make_direct_space(const Subject& subject);
std::unique_ptr<Space> make_row_space(const Subject& subject);
std::unique_ptr<Space> make_tile_space(const Subject& subject);

}  // namespace weft::autoscheduler
