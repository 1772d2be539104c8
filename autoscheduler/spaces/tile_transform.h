#pragma once

// Transforms of small tiles, in which each element has a formula of its own. A thread takes a whole tile, so that
// unrolling picks the formulas, and holds the stages before the output in registers.

#include "autoscheduler/partition/structure.h"

namespace weft::autoscheduler {

struct TileTransform {
  TileTransform(Task whole_task, const Structure& structure);

  /// Whether vectors of that many channels can run through every stage.
  bool allows(int lanes) const;
  /// Unrolls each tile, with the stages before the output in registers. `place` gets the loops over the tiles, and
  /// returns the one that runs a tile in each iteration.
  Schedule schedule(int lanes, const std::function<Axis(Stage&, const Loops&)>& place) const;

  Task task;
  Tensor output;
  Shape tile;
  std::int64_t tiles = 1;
  double held = 0;  // values of one tile, in the largest stage
};

}  // namespace weft::autoscheduler
