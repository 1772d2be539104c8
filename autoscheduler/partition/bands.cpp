#include "autoscheduler/partition/bands.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "dsl/lengths.h"
#include "schedules/bands.h"

namespace weft::autoscheduler {

using namespace ir;

namespace {

constexpr int64_t band_ratio = 8;  // of the longest calls of neighbouring bands
constexpr size_t max_limits = 3;
// On a GPU, calls below this share of a band's limit take little of its time. A CPU pays for each idle row of a tile.
constexpr double weighty_share = 1.0 / 3;
constexpr double most_size = 0x1p48;
// A length that does not choose the band, such as that of a cache, is taken to be this share of its maximum.
constexpr double usual_share = 0.25;

double least_of(const Var& length) { return static_cast<double>(std::max<int64_t>(length->range.min, 1)); }
double most_of(const Var& length) { return static_cast<double>(std::max<int64_t>(length->range.max, 1)); }

double at_share(const Var& length, double share) {
  return std::clamp(share * most_of(length), least_of(length), most_of(length));
}

double size_at(const std::vector<Var>& lengths, double share) {
  double size = 1;
  for (const Var& length : lengths) size *= at_share(length, share);
  return size;
}

// Those that most of the stages grow with: the tokens of a call, say, but not those before it.
std::vector<Var> leading_lengths(const Pipeline& pipeline) {
  std::map<const VarNode*, int> stages;
  for (const Tensor& stage : pipeline.stages()) {
    for (const Var& length : lengths_used(stage)) ++stages[length.get()];
  }
  std::vector<Var> lengths;
  int most = 0;
  for (const Length& length : lengths_of(pipeline)) {
    if (!length.is_given() || length.source == Length::Source::state) continue;
    lengths.push_back(length.var);
    most = std::max(most, stages[length.var.get()]);
  }
  std::erase_if(lengths, [&](const Var& length) { return 2 * stages[length.get()] <= most; });
  return lengths;
}

// Ascending. Where it is in reach, a size of 1 has a band to itself: its products are of a vector and a matrix.
std::vector<int64_t> limits_for(const std::vector<Var>& lengths) {
  if (size_at(lengths, 1) > most_size) return {};
  const auto least = static_cast<int64_t>(size_at(lengths, 0)), most = static_cast<int64_t>(size_at(lengths, 1));
  std::vector<int64_t> limits;
  for (int64_t limit = most / band_ratio; limit >= 2 * least && limits.size() < max_limits; limit /= band_ratio)
    limits.insert(limits.begin(), limit);
  if (least > 1 || most == 1 || (limits.size() == max_limits && limits[0] > band_ratio)) return limits;
  if (!limits.empty() && (limits.size() == max_limits || limits[0] < band_ratio / 2)) limits.erase(limits.begin());
  limits.insert(limits.begin(), 1);
  return limits;
}

// All of `lengths` shrink in proportion, until their product is the middle of `least` and `most`.
void set_typical(Band& band, const std::vector<Var>& lengths, double least, double most) {
  band.size = std::sqrt(least * most);
  double low = 0, high = 1;
  for (int step = 0; step < 48; ++step) {
    const double middle = (low + high) / 2;
    (size_at(lengths, middle) <= band.size ? low : high) = middle;
  }
  for (const Length& length : lengths_of(band.schedule.pipeline())) {
    const Var& var = length.var;
    int64_t value = std::llround(at_share(var, std::ranges::count(lengths, var) > 0 ? low : usual_share));
    // Most calls leave a tail, and a round number would hide its cost.
    if (value > 4) value |= 1;
    band.typical[var.get()] = std::clamp(value, var->range.min, var->range.max);
  }
}

}  // namespace

std::vector<Band> find_bands(const Schedule& schedule, const Target& target) {
  with_bands(schedule);
  std::vector<Band> bands{{schedule}};
  bands[0].schedule.state().bands.clear();
  for (const BandSchedule& own : schedule.state().bands) bands.push_back({own.schedule, own.lengths, own.limit});
  const std::vector<Var> leading = bands.size() > 1 ? bands.back().lengths : leading_lengths(schedule.pipeline());
  if (bands.size() == 1) {
    for (const int64_t limit : limits_for(leading)) bands.push_back({schedule, leading, limit});
  }
  for (Band& band : bands) {
    const std::vector<Var>& lengths = band.lengths.empty() ? leading : band.lengths;
    double least = size_at(lengths, 0), most = size_at(lengths, 1);
    if (!band.lengths.empty()) most = std::clamp(static_cast<double>(band.limit), least, most);
    for (const Band& other : bands) {
      const auto limit = static_cast<double>(other.limit);
      if (other.lengths == lengths && limit < most) least = std::max(least, limit + 1);
    }
    set_typical(band, lengths, target.is_cpu() ? least : std::max(least, most * weighty_share), most);
  }
  return bands;
}

}  // namespace weft::autoscheduler
