// From a verified kernel to the form that the CPU back end builds. As those of codegen/passes/passes.h, these passes
// are not proved, and the property test covers them.
#pragma once

#include "codegen/passes/passes.h"

namespace weft::ir {

/// Flattens, then runs the passes below. Unrolled and vectorized loops, and produces, are left as they are.
FlatKernel prepare_for_cpu(const Kernel& kernel, const PassObserver& observer = {});

/// Where every read of a private tile of small integers or halves converts the value in the same way, does so once,
/// when the tile is written.
void convert_tiles(Kernel& kernel);
/// Gives each loop nest with padding or a tail a second copy without those checks, which runs where they all hold,
/// and further copies for the tiles at the ends of a row.
Block specialize_interiors(const Block& body);

/// If `e` is a load, perhaps cast and offset by constants, that load. Else nothing.
Expr converted_load(const Expr& e);
}  // namespace weft::ir
