#include "autoscheduler/cost.h"

#include <algorithm>
#include <cmath>

namespace weft::autoscheduler {
namespace {

// In cycles, unless named otherwise.
constexpr double memory_latency = 450;
constexpr double barrier_latency = 40;
constexpr double slow_barrier_latency = 400;    // where local memory is not dedicated
constexpr double cycles_per_instruction = 1.8;  // of a wave that runs alone
constexpr double fetch_cycles = 1.0;            // for each instruction, the first time that it runs
constexpr double group_start = 60;
constexpr double cache_speedup = 1.8;  // the shared cache's bandwidth over that of memory
constexpr double registers_per_resident_thread = 32;
constexpr double local_memories_per_unit = 4.5;
constexpr double max_resident_groups = 32;
constexpr double max_code_size = 6000;

// Costs that overlap, but not perfectly.
double soft_max(double a, double b) { return std::sqrt(a * a + b * b); }

}  // namespace

double access_cycles(double bytes, double distinct, double rows) {
  return std::max({1.0, bytes * distinct / 128, rows});
}

double combining_bytes(int slices, double bytes) {
  return slices == 1 ? 0 : (slices + (slices > 32 ? std::sqrt(slices) : 0)) * bytes + 64;
}

std::optional<Estimate> estimate_time(const Work& work, const Target& target, std::initializer_list<double> details) {
  const double waves = std::ceil(work.threads / target.wave_size);
  const double padded_threads = waves * target.wave_size;
  const double register_file = target.threads_per_unit * registers_per_resident_thread;
  if (work.threads > target.max_threads || work.local_bytes > static_cast<double>(target.local_bytes))
    return std::nullopt;
  if (work.code_size > max_code_size || work.registers > target.registers_per_thread ||
      work.registers * padded_threads > register_file)
    return std::nullopt;

  const double resident = std::floor(std::max(
      1.0, std::min({target.threads_per_unit / padded_threads, register_file / (work.registers * padded_threads),
                     max_resident_groups,
                     static_cast<double>(target.local_bytes) * local_memories_per_unit / (work.local_bytes + 1024)})));
  const double per_unit = std::ceil(work.groups / target.compute_units);
  const double rounds = std::max(1.0, per_unit / resident);
  const double issue = per_unit * (work.instructions * padded_threads / target.lanes_per_unit + group_start);
  const double loads = per_unit * work.load_cycles * 128 / target.lanes_per_unit;
  const double unit_bandwidth = cache_speedup * target.memory_bytes_per_cycle / target.compute_units;
  const double cache = work.global_bytes * std::max(work.groups / target.compute_units, per_unit / 2) / unit_bandwidth;
  const double memory = work.least_bytes / target.memory_bytes_per_cycle;
  const double waiting = work.round_trips * memory_latency +
                         work.barriers * (target.fast_local_memory ? barrier_latency : slow_barrier_latency);
  const double latency = rounds * (waiting + work.instructions * cycles_per_instruction);
  const double throughput = soft_max(soft_max(issue, loads), std::max(cache, memory));
  Estimate estimate{soft_max(throughput, latency) + work.code_size * fetch_cycles};

  estimate.features.reserve(24 + max_details);
  for (const double feature : {estimate.cycles,
                               issue,
                               loads,
                               cache,
                               memory,
                               latency,
                               waiting,
                               rounds,
                               resident,
                               per_unit,
                               work.groups,
                               work.threads,
                               work.registers,
                               work.local_bytes,
                               work.instructions,
                               work.round_trips,
                               work.barriers,
                               work.code_size,
                               work.load_cycles,
                               work.global_bytes,
                               std::min(resident, per_unit) * waves,
                               work.groups / (per_unit * target.compute_units),
                               work.threads / padded_threads,
                               work.useful_operations / (work.groups * padded_threads * work.instructions)}) {
    estimate.features.push_back(static_cast<float>(feature));
  }
  const size_t size = estimate.features.size() + max_details;
  for (const double detail : details) estimate.features.push_back(static_cast<float>(detail));
  estimate.features.resize(size);
  return estimate;
}

}  // namespace weft::autoscheduler
