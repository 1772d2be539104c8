#pragma once

// What one stage of a chain of stencils costs, counted on its expression.

#include "autoscheduler/partition/reach.h"

namespace weft::autoscheduler {

/// For one element. What several taps or channels share counts once.
struct StencilCounts {
  double operations = 0;       // a division or an exponential counts as several
  double operation_bytes = 0;  // each of them times the size of its values
  double loads = 0;
  double load_bytes = 0;
  double shuffled_bytes = 0;  // of the loads whose lanes are near one another, but not in order
  double gathers = 0;         // loads whose lanes may be anywhere
  double calls = 0;           // of functions that a CPU computes lane by lane
  double folds = 0;
  double edge_loads = 0;  // through a clamp or a mirror of the column

  StencilCounts& add(const StencilCounts& other, double scale);
};

/// How a stage goes through a row. A cell is `period` columns, with all their planes and channels, and is unrolled.
struct StencilStage {
  /// `steps` are reduction axes that run outside the tile.
  StencilStage(Tensor stage, ImageAxes parts, const Expr& body, const std::vector<Axis>& steps, bool has_vectors);

  Tensor tensor;
  ImageAxes axes;
  int period = 1;        // after which its formulas repeat, as an upsampling's do
  int row_period = 1;    // the same down the rows
  bool is_flat = false;  // a vector's lanes run through the channels too, and not only along the columns
  double terms = 1;      // of its reduction
  double cell = 1;       // elements
  double depth = 0;      // float operations that each wait for the last, in one term
  StencilCounts first;
  StencilCounts next_row;  // if that is computed together with the first

  StencilCounts in_rows(int rows) const;
  /// Of most of its arithmetic: 1, 2 or 4.
  int lane_bytes() const;
};

}  // namespace weft::autoscheduler
