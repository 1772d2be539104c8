#include <algorithm>
#include <cmath>

#include "autoscheduler/spaces/cpu/spaces.h"

namespace weft::autoscheduler {
namespace {

constexpr double first_cache_bytes = 24 << 10;  // less than all of each, as other data passes through
constexpr double second_cache_bytes = 320 << 10;
constexpr double task_start_cycles = 60;
constexpr double sharing_cycles = 1500;
constexpr std::size_t feature_count = 20;

}  // namespace

double CpuWork::cycles() const {
  const double issue = (arithmetic + loads + stores + overhead) / 4.5;
  const std::initializer_list<double> limits{arithmetic / 2, loads / 2, stores, issue, latency};
  // Limits that are nearly reached cost something too.
  double total = 0;
  for (const double limit : limits) total += std::pow(limit, 6);
  return std::pow(total, 1.0 / 6);
}

double cycles_per_byte(double working_bytes) {
  return working_bytes <= first_cache_bytes ? 0 : working_bytes <= second_cache_bytes ? 1.0 / 28 : 1.0 / 12;
}

bool is_worth_sharing(double cycles) { return cycles > 4 * sharing_cycles; }

Estimate estimate_cpu_time(double tasks, double task_cycles, const Target& target,
                           std::initializer_list<double> details) {
  // The number of threads is chosen at run time, so a schedule should suit several.
  double rounds = 0;
  for (const auto& [share, weight] : {std::pair{0.5, 0.7}, {1.0, 0.25}, {2.0, 0.05}}) {
    const double threads = std::max(1.0, share * target.compute_units);
    rounds += weight * std::ceil(tasks / threads) * threads;
  }
  const double cycles = (rounds * (task_cycles + task_start_cycles) + (tasks > 1 ? sharing_cycles : 0));
  Estimate estimate{cycles};
  for (const double feature : {cycles, tasks, task_cycles}) estimate.features.push_back(static_cast<float>(feature));
  for (const double detail : details) estimate.features.push_back(static_cast<float>(detail));
  estimate.features.resize(feature_count);
  return estimate;
}

double points(const Loops& loops) { return static_cast<double>(element_count(ir::extents_of(loops))); }

}  // namespace weft::autoscheduler
