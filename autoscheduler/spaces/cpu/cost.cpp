#include "autoscheduler/spaces/cpu/cost.h"

#include <algorithm>
#include <cmath>

namespace weft::autoscheduler {
namespace {

const Cost issue_width{"cpu.issue_width", 4.5};  // instructions in a cycle, of any kind
const Cost vector_units{"cpu.vector_units", 2};
const Cost load_units{"cpu.load_units", 2};
const Cost first_cache_bytes{"cpu.first_cache_bytes", 24 << 10};  // less than all of each, as other data passes through
const Cost second_cache_bytes{"cpu.second_cache_bytes", 320 << 10};
const Cost second_cache_rate{"cpu.second_cache_rate", 28};  // bytes in a cycle
const Cost memory_rate{"cpu.memory_rate", 12};
const Cost task_start_cycles{"cpu.task_start_cycles", 60};
const Cost sharing_cycles{"cpu.sharing_cycles", 1500};  // to wake the other threads

// Not a cost, since the schedule that a config stands for must be the same under any fit.
constexpr double least_shared_cycles = 6000;

struct Features {
  Feature tasks, task_cycles;
  CpuDetails details;
};

}  // namespace

double CpuWork::cycles(const Costs& costs) const {
  const double issue = (arithmetic + loads + stores + overhead) / costs[issue_width];
  // Limits that are nearly reached cost something too.
  double total = 0;
  for (const double limit : {arithmetic / costs[vector_units], loads / costs[load_units], stores, issue, latency})
    total += std::pow(limit, 6);
  return std::pow(total, 1.0 / 6);
}

double cycles_per_byte(double working_bytes, const Costs& costs) {
  if (working_bytes <= costs[first_cache_bytes]) return 0;
  return 1 / costs[working_bytes <= costs[second_cache_bytes] ? second_cache_rate : memory_rate];
}

bool is_worth_sharing(double cycles) { return cycles > least_shared_cycles; }

Estimate estimate_cpu_time(double tasks, double task_cycles, const CpuDetails& details, const Target& target,
                           const Costs& costs) {
  // The number of threads is chosen at run time, so a schedule should suit several.
  double rounds = 0;
  for (const auto& [share, weight] : {std::pair{0.5, 0.7}, {1.0, 0.25}, {2.0, 0.05}}) {
    const double threads = std::max(1.0, share * target.compute_units);
    rounds += weight * std::ceil(tasks / threads) * threads;
  }
  Estimate estimate{rounds * (task_cycles + costs[task_start_cycles]) + (tasks > 1 ? costs[sharing_cycles] : 0)};
  add_features(estimate, Features{.tasks = tasks, .task_cycles = task_cycles, .details = details});
  return estimate;
}

}  // namespace weft::autoscheduler
