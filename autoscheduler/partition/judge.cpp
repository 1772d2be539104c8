#include "autoscheduler/partition/judge.h"

#include <utility>

namespace weft::autoscheduler {
namespace {

// Timed alone, each part of a chain of stencils finds its images in the cache, which they must share in a real run.
constexpr double cutting_handicap = 1.25;

}  // namespace

Judge::Judge(std::vector<std::vector<Timing>> choices, const LaunchCosts& costs)
    : choices_(std::move(choices)), costs_(costs), launch_price_(launch_price(choices_, costs)) {}

double Judge::microseconds(std::size_t choice, std::size_t alternative) const {
  return costs_.microseconds(choices_[choice][alternative], launch_price_);
}

std::size_t Judge::winner(std::size_t choice, std::size_t favourite) const {
  return choices_[choice][favourite].tried ? fastest(choice, favourite) : favourite;
}

std::size_t Judge::fastest(std::size_t choice, std::size_t favourite) const {
  const std::vector<Timing>& timings = choices_[choice];
  const auto rank = [&](std::size_t i) {
    const bool cuts =
        timings[favourite].has_stencil_chain && timings[i].microseconds.size() > timings[favourite].microseconds.size();
    return std::pair(!timings[i].measured, microseconds(choice, i) * (cuts ? cutting_handicap : 1));
  };
  std::size_t best = favourite;
  for (std::size_t i = 0; i < timings.size(); ++i) {
    if (rank(i) < rank(best)) best = i;
  }
  return best;
}

}  // namespace weft::autoscheduler
