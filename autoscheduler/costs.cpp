#include "autoscheduler/costs.h"

#include <algorithm>

#include "dsl/error.h"

namespace weft::autoscheduler {
namespace {

std::vector<const Cost*>& declared() {
  static std::vector<const Cost*> costs;
  return costs;
}

}  // namespace

Cost::Cost(std::string_view name, double general) : name(name), general(general), index_(declared().size()) {
  declared().push_back(this);
}

const std::vector<const Cost*>& Cost::all() { return declared(); }

Costs::Costs(const Target& target) {
  for (const Cost* cost : Cost::all()) values_.push_back(cost->general);
  for (const auto& [name, value] : target.costs) {
    const auto cost = std::ranges::find(Cost::all(), name, &Cost::name);
    if (cost == Cost::all().end())
      fail("bad-target", {}, fmt::format("the profile of '{}' has an unknown cost '{}'", target.name, name));
    (*this)[**cost] = value;
  }
}

}  // namespace weft::autoscheduler
