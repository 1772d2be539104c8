#pragma once

// The spaces for CPU targets, and the analytic model that they share. Its figures are those of a typical core of the
// last ten years.

#include "autoscheduler/partition/structure.h"
#include "autoscheduler/spaces/space.h"
#include "schedules/targets/cpu_target.h"

namespace weft::autoscheduler {

std::unique_ptr<Space> make_cpu_contraction_space(const Task& task, const Target& target, Structure structure);
std::unique_ptr<Space> make_cpu_direct_space(const Task& task, const Target& target, Structure structure);
std::unique_ptr<Space> make_cpu_row_space(const Task& task, const Target& target, Structure structure);
std::unique_ptr<Space> make_cpu_tile_space(const Task& task, const Target& target, const Structure& structure);

/// The instructions in one pass through a loop.
struct CpuWork {
  double arithmetic = 0;
  double loads = 0;
  double stores = 0;
  double overhead = 0;  // for addresses, conditions and the loop itself
  double latency = 0;   // in cycles, of the longest chain that the next pass waits for

  double cycles() const;
};

/// The cycles that reading a byte takes, from the nearest cache that holds `working_bytes`.
double cycles_per_byte(double working_bytes);

/// For `tasks` equal tasks, shared among a few threads. `details` are the space's own features.
Estimate estimate_cpu_time(double tasks, double task_cycles, const Target& target,
                           std::initializer_list<double> details);

/// Whether a kernel of that many cycles gains by waking other threads.
bool is_worth_sharing(double cycles);

double points(const Loops& loops);

}  // namespace weft::autoscheduler
