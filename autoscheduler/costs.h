#pragma once

// The constants of the analytic models. Each is declared beside its use, and a profile may give it a value of its own.

#include <cstddef>
#include <string_view>
#include <vector>

#include "weft/target.h"

namespace weft::autoscheduler {

/// One constant. Declare it at namespace scope, as `const Cost barrier{"gpu.barrier", 25}`.
class Cost {
 public:
  /// `general` is its value for a profile that gives none.
  Cost(std::string_view name, double general);
  Cost(const Cost&) = delete;

  /// Every constant that is declared.
  static const std::vector<const Cost*>& all();

  const std::string_view name;
  const double general;

 private:
  friend class Costs;
  std::size_t index_;
};

/// The value of every constant, for one profile.
class Costs {
 public:
  /// Throws if the profile names a constant that there is not.
  explicit Costs(const Target& target);

  double operator[](const Cost& cost) const { return values_[cost.index_]; }
  double& operator[](const Cost& cost) { return values_[cost.index_]; }

 private:
  std::vector<double> values_;
};

}  // namespace weft::autoscheduler
