#pragma once

// Learns from the trials of every kernel where the analytic model misorders candidates.

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "autoscheduler/spaces/space.h"

namespace weft::autoscheduler {

/// Threads may share it. Fitting blocks only the thread that does it.
class CostModel {
 public:
  /// A trial of the kernel with that key. A failed one takes infinitely long.
  void add(const std::string& key, const Estimate& estimate, double microseconds);
  /// Fits again if enough trials have come since the last fit, and no other thread is at it.
  void refresh();
  /// For candidates of one kernel; higher is faster. Until the first fit, this is the analytic model's order.
  std::vector<float> scores(const std::vector<const Estimate*>& candidates) const;
  /// XGBoost's own account of the last fit's settings, as JSON. It leaves out any that it ignored. Empty before a fit.
  std::string settings_in_effect() const;

 private:
  struct Sample {
    Estimate estimate;
    double microseconds;
  };
  using Samples = std::map<std::string, std::vector<Sample>>;
  using Booster = std::shared_ptr<void>;

  static Booster fit(const Samples& samples);

  mutable std::mutex mutex_;
  Samples samples_;
  std::size_t count_ = 0;
  std::size_t fitted_count_ = 0;
  bool fitting_ = false;
  Booster booster_;
};

}  // namespace weft::autoscheduler
