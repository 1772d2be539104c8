#include "autoscheduler/spaces/gpu/cost.h"

#include <algorithm>
#include <cmath>

namespace weft::autoscheduler {
namespace {

// In cycles, unless they are shares.
const Cost trip_latency{"gpu.trip_latency", 98};
const Cost tile_latency{"gpu.tile_latency", 710};
const Cost barrier_latency{"gpu.barrier_latency", 25};
const Cost slow_barrier_latency{"gpu.slow_barrier_latency", 400};  // a guess, for where local memory is not dedicated
const Cost cycles_per_instruction{"gpu.cycles_per_instruction", 0.8};  // of a wave that runs alone
const Cost fetch_cycles{"gpu.fetch_cycles", 0.26};  // for each instruction, the first time that it runs
const Cost group_start{"gpu.group_start", 58};
const Cost arithmetic_share{"gpu.arithmetic_share", 0.65};  // of each count, how much turns out to take time
const Cost overhead_share{"gpu.overhead_share", 0.29};
const Cost load_share{"gpu.load_share", 0.29};
const Cost cache_share{"gpu.cache_share", 0.057};
const Cost memory_share{"gpu.memory_share", 0.5};
const Cost exposed_share{"gpu.exposed_share", 0.35};  // of the waiting, which nothing overlaps
const Cost lone_wave_stall{"gpu.lone_wave_stall", 0.57};
const Cost lone_group_stall{"gpu.lone_group_stall", 0.059};
const Cost uneven_stall{"gpu.uneven_stall",
                        1.9};  // of the share of a unit's schedulers that a last turn of waves leaves idle,
const Cost tail_stall{"gpu.tail_stall", 0.73};   // and of its room that a last round of groups does
const Cost spill_stall{"gpu.spill_stall", 0.6};  // grows once a thread has this share of its registers in use:
const Cost spill_onset{"gpu.spill_onset", 0.92};
const Cost local_memories_per_unit{"gpu.local_memories_per_unit", 3.7};

constexpr double reserved_local_bytes = 1024;  // for each group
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

double padded_threads(const Work& work, const Target& target) {
  return std::ceil(work.threads / target.wave_size) * target.wave_size;
}

double register_file(const Target& target) {
  return real(target.threads_per_unit) * target.registers_per_resident_thread;
}

bool fits(const Work& work, const Target& target) {
  return work.threads <= target.max_threads && work.local_bytes <= real(target.local_bytes) &&
         work.code_size <= max_code_size && work.registers <= target.registers_per_thread &&
         work.registers * padded_threads(work, target) <= register_file(target);
}

/// How the groups fill the busiest compute unit.
struct Occupancy {
  Occupancy(const Work& work, const Target& target, const Costs& costs)
      : threads(padded_threads(work, target)), groups(std::ceil(work.groups / target.compute_units)) {
    const double by_local_memory =
        real(target.local_bytes) * costs[local_memories_per_unit] / (work.local_bytes + reserved_local_bytes);
    resident = std::floor(
        std::max(1.0, std::min({target.threads_per_unit / threads, register_file(target) / (work.registers * threads),
                                real(target.groups_per_unit), by_local_memory})));
    rounds = std::max(1.0, groups / resident);
    active = std::min(resident, groups);
    waves = active * (threads / target.wave_size);
  }

  double threads;  // of a group, in whole waves
  double groups;
  double resident;  // groups that there is room for at once
  double rounds;
  double active;  // groups that do run at once
  double waves;   // of those
};

double issue_cycles(const Work& work, const Occupancy& unit, const Target& target, const Costs& costs) {
  const double issued =
      costs[arithmetic_share] * work.arithmetic + costs[overhead_share] * (work.instructions - work.arithmetic);
  const double schedulers = std::max(1, target.lanes_per_unit / target.wave_size);
  const double stall =
      costs[lone_wave_stall] / unit.waves + (work.barriers > 0 ? costs[lone_group_stall] / unit.active : 0) +
      costs[uneven_stall] * idle_share(unit.waves / schedulers) + costs[tail_stall] * idle_share(unit.rounds);
  return unit.groups * (issued * unit.threads / target.lanes_per_unit + costs[group_start]) * (1 + stall);
}

double waiting_cycles(const Work& work, const Occupancy& unit, const Target& target, const Costs& costs) {
  const double barrier = target.fast_local_memory ? costs[barrier_latency] : costs[slow_barrier_latency];
  return unit.rounds *
         (work.round_trips * costs[trip_latency] + work.tile_waits * costs[tile_latency] + work.barriers * barrier);
}

double spilling(const Work& work, const Occupancy& unit, const Target& target, const Costs& costs) {
  const double limit = std::min<double>(target.registers_per_thread, register_file(target) / unit.threads);
  return costs[spill_stall] * std::max(0.0, work.registers / limit - costs[spill_onset]);
}

struct Features {
  Feature issue, loads, cache, memory, latency, waiting;
  Feature rounds, resident, groups_of_unit, waves;
  Feature groups, threads, registers, local_bytes, instructions, waits, barriers, code_size, load_cycles, global_bytes;
  Feature busy_units, busy_lanes, useful_share;
  Details details;
};

}  // namespace

double access_cycles(double bytes, double distinct, double rows) {
  return std::max({1.0, bytes * distinct / 128, rows});
}

double combining_bytes(int slices, double bytes) {
  return slices == 1 ? 0 : (slices + (slices > ir::max_serial_slices ? std::sqrt(slices) : 0)) * bytes + 64;
}

double combining_barriers(int slices) { return slices > ir::max_serial_slices ? 3 : slices > 1 ? 2 : 0; }

std::optional<Estimate> estimate_time(const Work& work, const Details& details, const Target& target,
                                      const Costs& costs) {
  if (!fits(work, target)) return std::nullopt;
  const Occupancy unit(work, target, costs);
  const double issue = issue_cycles(work, unit, target, costs);
  const double loads =
      unit.groups * (costs[load_share] * work.load_cycles + work.request_cycles) * 128 / target.lanes_per_unit;
  const double cache = costs[cache_share] * work.global_bytes *
                       std::max(work.groups, unit.groups * target.compute_units / 2) / target.memory_bytes_per_cycle;
  const double memory = costs[memory_share] * work.least_bytes / target.memory_bytes_per_cycle;
  const double waiting = waiting_cycles(work, unit, target, costs);
  const double latency = waiting + unit.rounds * work.instructions * costs[cycles_per_instruction];
  const double cycles = soft_max({issue, loads, cache, memory, latency}) + work.code_size * costs[fetch_cycles] +
                        costs[exposed_share] * waiting;

  Estimate estimate{cycles * (1 + work.stall + spilling(work, unit, target, costs)) * caution(work, target)};
  add_features(estimate,
               Features{.issue = issue,
                        .loads = loads,
                        .cache = cache,
                        .memory = memory,
                        .latency = latency,
                        .waiting = waiting,
                        .rounds = unit.rounds,
                        .resident = unit.resident,
                        .groups_of_unit = unit.groups,
                        .waves = unit.waves,
                        .groups = work.groups,
                        .threads = work.threads,
                        .registers = work.registers,
                        .local_bytes = work.local_bytes,
                        .instructions = work.instructions,
                        .waits = work.round_trips + work.tile_waits,
                        .barriers = work.barriers,
                        .code_size = work.code_size,
                        .load_cycles = work.load_cycles,
                        .global_bytes = work.global_bytes,
                        .busy_units = work.groups / (unit.groups * target.compute_units),
                        .busy_lanes = work.threads / unit.threads,
                        .useful_share = work.useful_operations / (work.groups * unit.threads * work.instructions),
                        .details = details});
  return estimate;
}

}  // namespace weft::autoscheduler
