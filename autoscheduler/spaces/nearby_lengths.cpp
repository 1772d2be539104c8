#include "autoscheduler/spaces/nearby_lengths.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace weft::autoscheduler {
namespace {

constexpr double size_ratios[] = {0.6, 1.3, 1.7};  // to the typical call, which is at 0.58 of its band's limit
constexpr int64_t least_scaled_length = 5;

class MeanSpace : public Space {
 public:
  MeanSpace(std::unique_ptr<Space> typical, std::vector<std::unique_ptr<Space>> others)
      : typical_(std::move(typical)), others_(std::move(others)) {}

  const std::vector<Knob>& knobs() const override { return typical_->knobs(); }
  Schedule schedule(const Config& config) const override { return typical_->schedule(config); }

  std::optional<Estimate> estimate(const Config& config) const override {
    std::optional<Estimate> mean = typical_->estimate(config);
    if (!mean) return mean;
    double product = mean->cycles;
    for (const std::unique_ptr<Space>& other : others_) {
      // A shorter call's space leaves out the tiles that would be mostly padding.
      const std::optional<Estimate> own = other->estimate(config);
      product *= own ? own->cycles : mean->cycles;
    }
    mean->cycles = std::pow(product, 1 / static_cast<double>(others_.size() + 1));
    return mean;
  }

 private:
  std::unique_ptr<Space> typical_;
  std::vector<std::unique_ptr<Space>> others_;
};

ir::LengthValues scaled(ir::LengthValues lengths, double ratio) {
  const auto is_scaled = [](const auto& length) { return length.second >= least_scaled_length; };
  const auto count = static_cast<double>(std::ranges::count_if(lengths, is_scaled));
  for (auto& length : lengths) {
    if (!is_scaled(length)) continue;
    auto& [var, value] = length;
    value = std::clamp<int64_t>(std::llround(static_cast<double>(value) * std::pow(ratio, 1 / count)), var->range.min,
                                var->range.max);
  }
  return lengths;
}

}  // namespace

std::unique_ptr<Space> make_space_for_nearby_lengths(const Task& task, const Target& target) {
  std::unique_ptr<Space> typical = make_space(task, target);
  if (target.is_cpu()) return typical;
  std::vector<std::unique_ptr<Space>> others;
  for (const double ratio : size_ratios) {
    const ir::LengthValues lengths = scaled(task.lengths, ratio);
    if (lengths == task.lengths) continue;
    std::unique_ptr<Space> other = make_space(at_lengths(task, lengths), target);
    if (std::ranges::equal(other->knobs(), typical->knobs(), {}, &Knob::name, &Knob::name))
      others.push_back(std::move(other));
  }
  if (others.empty()) return typical;
  return std::make_unique<MeanSpace>(std::move(typical), std::move(others));
}

}  // namespace weft::autoscheduler
