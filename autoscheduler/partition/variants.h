#pragma once

// Other ways to run the same kernels: on another instruction, or as the phases of a chain.

#include "autoscheduler/partition/task.h"

namespace weft::autoscheduler {

/// Adds a twin of each alternative whose contractions can run on Intrinsic::group_matrix.
void offer_tile_products(const Target& target, std::vector<Choice>& choices);

/// Adds a chained twin of each alternative, if the device would otherwise wait for the host to launch its kernels.
void offer_chains(const Target& target, std::vector<Choice>& choices);

}  // namespace weft::autoscheduler
