#pragma once

// The analytic model. A space says what one thread and one group do; this says how long the device takes over it.

#include "autoscheduler/spaces/space.h"

namespace weft::autoscheduler {

struct Work {
  double groups = 1;
  double threads = 1;  // in a group
  double registers = 0;
  double local_bytes = 0;

  // Of one thread, over the whole kernel.
  double instructions = 0;
  double arithmetic = 0;   // those of them that are the reduction's own, which no compiler can hoist or merge
  double round_trips = 1;  // to global memory, that it waits for one after the other
  double tile_waits = 0;   // the same, where the whole group waits for a tile
  double barriers = 0;
  double code_size = 0;  // instructions after unrolling

  // Of one group.
  double load_cycles = 0;     // in the unit that serves local memory and the first cache, at 128 bytes a cycle
  double request_cycles = 0;  // in that unit too, for handling its requests whatever their size
  double global_bytes = 0;    // that reach the device's shared cache

  double stall = 0;              // a share of the time, that the counts above miss
  double useful_operations = 0;  // of the whole kernel
  double least_bytes = 0;
};

/// Nothing if the work does not fit the target. `details` are the space's own features, at most `max_details`.
constexpr std::size_t max_details = 16;
std::optional<Estimate> estimate_time(const Work& work, const Target& target, std::initializer_list<double> details);

/// The cycles of `load_cycles` for a wave's access of `bytes` a thread, which touches `distinct` places in `rows` rows.
double access_cycles(double bytes, double distinct, double rows);

/// The local memory that combining `slices` partial results takes, when each slice has `bytes`.
double combining_bytes(int slices, double bytes);

// The kinds of space.
struct Structure;
std::unique_ptr<Space> make_contraction_space(const Task& task, const Target& target, Structure structure);
/// Null unless the target has an instruction for the contraction's products.
std::unique_ptr<Space> make_intrinsic_space(const Task& task, const Target& target, Structure structure);
std::unique_ptr<Space> make_direct_space(const Task& task, const Target& target, Structure structure);
std::unique_ptr<Space> make_row_space(const Task& task, const Target& target, Structure structure);
std::unique_ptr<Space> make_tile_space(const Task& task, const Target& target, const Structure& structure);

/// Those of `values` up to the first that reaches `limit`.
std::vector<int> up_to(std::vector<int> values, std::int64_t limit);

}  // namespace weft::autoscheduler
