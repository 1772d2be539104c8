#pragma once

// What every kind of space is built on.

#include <algorithm>
#include <array>
#include <bit>
#include <concepts>
#include <memory>
#include <utility>

#include "autoscheduler/costs.h"
#include "autoscheduler/partition/structure.h"
#include "autoscheduler/spaces/space.h"

namespace weft::autoscheduler {

/// The kernel that a space is for, and the device.
struct Subject {
  Task task;
  Target target;
  Structure structure;
  std::shared_ptr<const Costs> costs;
};

/// A space whose knobs are the fields of `Tiling`.
template <class Tiling>
class KnobSpace : public Space {
 public:
  const std::vector<Knob>& knobs() const final { return knobs_; }
  std::optional<Estimate> estimate(const Config& config) const final { return estimate_tiling(decode(config)); }
  Schedule schedule(const Config& config) const final { return schedule_tiling(decode(config)); }

 protected:
  explicit KnobSpace(Subject subject)
      : task_(std::move(subject.task)),
        target_(std::move(subject.target)),
        structure_(std::move(subject.structure)),
        costs_(*subject.costs),
        owner_of_costs_(std::move(subject.costs)) {}

  /// Adds a knob. Records hold its `name`.
  void offer(std::string name, int Tiling::* field, std::vector<int> values) {
    knobs_.push_back({std::move(name), std::move(values)});
    fields_.push_back(field);
  }

  virtual std::optional<Estimate> estimate_tiling(const Tiling& tiling) const = 0;
  virtual Schedule schedule_tiling(const Tiling& tiling) const = 0;

  const Task task_;
  const Target target_;
  const Structure structure_;
  const Costs& costs_;

 private:
  Tiling decode(const Config& config) const {
    Tiling tiling{};
    for (std::size_t i = 0; i < fields_.size(); ++i) tiling.*fields_[i] = config[i];
    return tiling;
  }

  std::shared_ptr<const Costs> owner_of_costs_;
  std::vector<Knob> knobs_;
  std::vector<int Tiling::*> fields_;
};

/// Those of `values` up to the first that reaches `limit`.
inline std::vector<int> up_to(std::vector<int> values, std::int64_t limit) {
  const auto reaches = std::ranges::find_if(values, [&](int value) { return value >= limit; });
  if (reaches != values.end()) values.erase(reaches + 1, values.end());
  return values;
}

inline double real(std::int64_t count) { return static_cast<double>(count); }

/// One number that the learned model sees.
struct Feature {
  Feature() = default;
  template <class Number>
    requires std::is_arithmetic_v<Number> || std::is_enum_v<Number>
  Feature(Number number) : value(static_cast<float>(number)) {}

  float value = 0;
};

/// Adds each field of `features`, a struct of nothing but `Feature`s.
template <class Features>
void add_features(Estimate& estimate, const Features& features) {
  const auto values = std::bit_cast<std::array<float, sizeof features / sizeof(float)>>(features);
  estimate.features.insert(estimate.features.end(), values.begin(), values.end());
}

}  // namespace weft::autoscheduler
