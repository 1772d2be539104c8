#pragma once

// Which alternative of a choice a build takes, given what has been timed. The tuner goes by the same rule.

#include <cstddef>
#include <vector>

namespace weft::autoscheduler {

/// What is known of one alternative.
struct Timing {
  std::vector<double> microseconds;  // for each kernel, its best time or else a guess
  bool tried = true;                 // each has had a trial,
  bool measured = true;              // and one that passed
};

class Judge {
 public:
  /// For each choice of a network, its alternatives.
  /// `launch_interval` is the target's.
  Judge(std::vector<std::vector<Timing>> choices, double launch_interval);

  /// With the price of its launches.
  double microseconds(std::size_t choice, std::size_t alternative) const;
  /// The analytic model's `favourite` stands, unless it was tried and another did better. Otherwise a search that was
  /// cut short would leave a build slower than no search does.
  std::size_t winner(std::size_t choice, std::size_t favourite) const;

 private:
  std::vector<std::vector<Timing>> choices_;
  double launch_price_ = 0;
};

}  // namespace weft::autoscheduler
