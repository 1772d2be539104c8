#include "autoscheduler/partition/judge.h"

#include <numeric>
#include <utility>

#include "autoscheduler/partition/launch_price.h"

namespace weft::autoscheduler {

Judge::Judge(std::vector<std::vector<Timing>> choices, double launch_interval) : choices_(std::move(choices)) {
  std::vector<ChoiceTimes> measured;
  for (const std::vector<Timing>& choice : choices_) {
    ChoiceTimes& times = measured.emplace_back();
    for (const Timing& timing : choice) {
      if (timing.measured) times.push_back(timing.microseconds);
    }
  }
  launch_price_ = launch_price(measured, launch_interval);
}

double Judge::microseconds(std::size_t choice, std::size_t alternative) const {
  const std::vector<double>& kernels = choices_[choice][alternative].microseconds;
  return std::accumulate(kernels.begin(), kernels.end(), launch_price_ * static_cast<double>(kernels.size()));
}

std::size_t Judge::winner(std::size_t choice, std::size_t favourite) const {
  const std::vector<Timing>& timings = choices_[choice];
  if (!timings[favourite].tried) return favourite;
  const auto rank = [&](std::size_t i) { return std::pair(!timings[i].measured, microseconds(choice, i)); };
  std::size_t best = favourite;
  for (std::size_t i = 0; i < timings.size(); ++i) {
    if (rank(i) < rank(best)) best = i;
  }
  return best;
}

}  // namespace weft::autoscheduler
