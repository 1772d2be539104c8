#pragma once

// What a launch counts for, beside its kernel's own time, when alternatives are compared.

#include <vector>

#include "weft/target.h"

namespace weft::autoscheduler {

/// The microseconds from one launch to the next, when the host queues them as fast as it can.
double launch_interval(const Target& target);
/// What a launch adds to the analytic model's estimate of its kernel.
double launch_cycles(const Target& target);

/// The microseconds of each kernel of each alternative of one choice. It lists only those that have all their times.
using ChoiceTimes = std::vector<std::vector<double>>;

/// The host queues launches while the device runs earlier ones. So a launch is free in a network that keeps the device
/// busy, and outweighs the kernels in one that does not. Returns the price, in microseconds, at which taking the
/// cheapest alternative of each choice gives the shortest run.
double launch_price(const std::vector<ChoiceTimes>& choices, double interval);

}  // namespace weft::autoscheduler
