// Timing of an Executable whose arguments are bound, by bind() or an earlier run. Times are in microseconds.
#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

#include "runtime/executable.h"

namespace weft::runtime {

struct RunTiming {
  uint32_t warmups = 3;
  uint32_t runs = 50;
  double budget_seconds = 10;  // stops early once this is spent, but after one timed run at least
};

/// The latency of each run by the host's clock, from the first launch to the finish, with the data on the device.
std::vector<double> time_runs(Executable& executable, const RunTiming& options = {});

struct LaunchTiming {
  uint32_t repeats = 30;    // launches in one sample, at most
  uint32_t samples = 3;     // the median is reported
  double budget_us = 3000;  // for each launch; a slow kernel gets fewer repeats and samples, down to one of each
};

/// The device's time for each launch of the plan, with its own cost of launching, or 0 if it is skipped.
/// The plan runs once first, and its outputs are those of a plain run afterwards, unless they depend on state.
std::vector<double> time_launches(Executable& executable, const LaunchTiming& options = {});

using Clock = std::chrono::steady_clock;
double us_since(Clock::time_point start);

double median(std::vector<double> values);

}  // namespace weft::runtime
