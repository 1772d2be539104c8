#pragma once

// What a launch counts for, beside its kernel's own time, when alternatives are compared.

#include <vector>

#include "weft/target.h"

namespace weft::autoscheduler {

/// What is known of one alternative.
struct Timing {
  std::vector<double> microseconds;  // for each kernel, its best time or else a guess
  bool chained = false;
  bool has_stencil_chain = false;
  bool tried = true;     // each has had a trial,
  bool measured = true;  // and one that passed
};

/// A profile's costs of starting kernels.
struct LaunchCosts {
  explicit LaunchCosts(const Target& target);

  /// The alternative's time, with `price` for each launch that it needs.
  double microseconds(const Timing& timing, double price) const;

  double interval_microseconds;      // from one launch to the next, when the host queues them as fast as it can
  double chain_saving_microseconds;  // of a kernel's measured time, which includes a launch, when it is in a chain
  // What the analytic model adds to a kernel that is launched, or chained.
  double launch_cycles;
  double link_cycles;
};

/// The host queues launches while the device runs earlier ones. So a launch is free in a network that keeps the device
/// busy, and outweighs the kernels in one that does not. Returns the price, in microseconds, at which taking the
/// cheapest measured alternative of each choice gives the shortest run.
double launch_price(std::vector<std::vector<Timing>> choices, const LaunchCosts& costs);

}  // namespace weft::autoscheduler
