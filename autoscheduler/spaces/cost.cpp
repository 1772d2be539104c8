#include "autoscheduler/spaces/cost.h"

#include <algorithm>
#include <cmath>

namespace weft::autoscheduler {
namespace {

// Fitted to measured trials, as docs/autoscheduler.md describes. In cycles, unless they are shares.
constexpr double trip_latency = 98;
constexpr double tile_latency = 710;
constexpr double barrier_latency = 25;
constexpr double slow_barrier_latency = 400;    // a guess, for where local memory is not dedicated
constexpr double cycles_per_instruction = 0.8;  // of a wave that runs alone
constexpr double fetch_cycles = 0.26;           // for each instruction, the first time that it runs
constexpr double group_start = 58;
constexpr double arithmetic_share = 0.65;  // of each count, how much turns out to take time
constexpr double overhead_share = 0.29;
constexpr double load_share = 0.29;
constexpr double cache_share = 0.057;
constexpr double memory_share = 0.5;
constexpr double exposed_share = 0.35;  // of the waiting, which nothing overlaps
constexpr double lone_wave_stall = 0.57;
constexpr double lone_group_stall = 0.059;
constexpr double uneven_stall = 1.9;  // of the share of a unit's schedulers that a last turn of waves leaves idle,
constexpr double tail_stall = 0.73;   // and of its room that a last round of groups does
constexpr double spill_stall = 0.6;   // grows once a thread has this share of its registers in use:
constexpr double spill_onset = 0.92;
constexpr double registers_per_resident_thread = 32;
constexpr double local_memories_per_unit = 3.7;
constexpr double max_resident_groups = 32;
constexpr double max_code_size = 6000;

// Not fitted. Where local memory is slow, as on phones, the fastest known kernels use none and run in small groups. A
// phone's driver also refuses large groups for a kernel that needs more registers than was estimated.
double caution(const Work& work, const Target& target) {
  if (target.fast_local_memory) return 1;
  return (work.local_bytes > 0 ? 1.6 : 1) * std::sqrt(std::max(1.0, work.threads / 128));
}

double idle_share(double turns) { return 1 - turns / std::ceil(turns); }

// Costs that overlap, but not perfectly.
double soft_max(std::initializer_list<double> costs) {
  double total = 0;
  for (const double cost : costs) total += cost * std::sqrt(cost);
  return std::cbrt(total * total);
}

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
  const double active = std::min(resident, per_unit);
  const double issued = arithmetic_share * work.arithmetic + overhead_share * (work.instructions - work.arithmetic);
  const double schedulers = std::max(1, target.lanes_per_unit / target.wave_size);
  const double stall = lone_wave_stall / (active * waves) + (work.barriers > 0 ? lone_group_stall / active : 0) +
                       uneven_stall * idle_share(active * waves / schedulers) + tail_stall * idle_share(rounds);
  const double issue = per_unit * (issued * padded_threads / target.lanes_per_unit + group_start) * (1 + stall);
  const double loads = per_unit * (load_share * work.load_cycles + work.request_cycles) * 128 / target.lanes_per_unit;
  const double cache = cache_share * work.global_bytes *
                       std::max<double>(work.groups, per_unit * target.compute_units / 2) /
                       target.memory_bytes_per_cycle;
  const double memory = memory_share * work.least_bytes / target.memory_bytes_per_cycle;
  const double waiting = rounds * (work.round_trips * trip_latency + work.tile_waits * tile_latency +
                                   work.barriers * (target.fast_local_memory ? barrier_latency : slow_barrier_latency));
  const double latency = waiting + rounds * work.instructions * cycles_per_instruction;
  const double pressure =
      work.registers / std::min<double>(target.registers_per_thread, register_file / padded_threads);
  Estimate estimate{
      (soft_max({issue, loads, cache, memory, latency}) + work.code_size * fetch_cycles + exposed_share * waiting) *
      (1 + work.stall + spill_stall * std::max(0.0, pressure - spill_onset)) * caution(work, target)};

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
                               work.round_trips + work.tile_waits,
                               work.barriers,
                               work.code_size,
                               work.load_cycles,
                               work.global_bytes,
                               active * waves,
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
