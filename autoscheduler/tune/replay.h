#pragma once

// Compares searches without a device, by letting them pick only among trials that were recorded.

#include <string>
#include <vector>

#include "autoscheduler/tune/records.h"

namespace weft::autoscheduler {

struct Replay {
  std::string kernel;
  int recorded = 0;         // distinct configs with a time
  double best = 0;          // of them all, in microseconds
  double first_ranked = 0;  // of the one that the analytic model puts first
  int random_trials = 0;    // the budget of a random search
  double random_best = 0;   // what it finds: the median over many seeds
  int guided_trials = 0;    // that a guided search takes to do as well
};

/// One result for each task with enough records. The guided searches take turns and share one model, as when tuning.
/// A random search gets `trials`, or half of the recorded configs if that is fewer.
std::vector<Replay> replay_searches(const std::vector<Task>& tasks, const Target& target, const Records& records,
                                    int trials);

}  // namespace weft::autoscheduler
