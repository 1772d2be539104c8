#pragma once

// Which alternative of a choice a build takes, given what has been timed. The tuner goes by the same rule.

#include <cstddef>
#include <vector>

#include "autoscheduler/partition/launch_price.h"

namespace weft::autoscheduler {

class Judge {
 public:
  /// For each choice of a network, its alternatives.
  Judge(std::vector<std::vector<Timing>> choices, const LaunchCosts& costs);

  /// With the price of its launches.
  double microseconds(std::size_t choice, std::size_t alternative) const;
  /// The analytic model's `favourite` stands, unless it was tried and another did better. Otherwise a search that was
  /// cut short would leave a build slower than no search does.
  std::size_t winner(std::size_t choice, std::size_t favourite) const;
  /// Of those that were measured, or `favourite` if none was.
  std::size_t fastest(std::size_t choice, std::size_t favourite) const;

 private:
  std::vector<std::vector<Timing>> choices_;
  LaunchCosts costs_;
  double launch_price_;
};

}  // namespace weft::autoscheduler
