#pragma once

#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include "autoscheduler/completion.h"
#include "autoscheduler/partition/bands.h"
#include "autoscheduler/spaces/space.h"
#include "schedules/lower/lower.h"
#include "schedules/state.h"

namespace weft::testing {

using Knobs = std::map<std::string, int>;

/// The best config that has the values of `knobs`.
inline autoscheduler::Config config_with(const autoscheduler::Space& space, const Knobs& knobs) {
  for (autoscheduler::Config config : best_configs(space, 100000)) {
    for (std::size_t i = 0; i < config.size(); ++i) {
      if (knobs.contains(space.knobs()[i].name)) config[i] = knobs.at(space.knobs()[i].name);
    }
    if (space.estimate(config)) return config;
  }
  throw std::logic_error("the space has no such config");
}

/// A whole schedule that fuses each softmax that is offered, whatever the model thinks of that.
inline Schedule fused(const Pipeline& pipeline, const Target& target, const Knobs& knobs = {}) {
  using namespace autoscheduler;
  std::map<std::string, Tuned> records;
  Schedule schedule(pipeline);
  for (const Band& band : find_bands(schedule, target)) {
    for (const Choice& choice : find_choices(band.schedule, target, band.typical)) {
      for (const std::vector<Task>& way : choice.alternatives) {
        for (const Task& task : way) {
          const auto trace = [task, &target, &knobs] {
            const std::unique_ptr<Space> space = make_space(task, target);
            return space->schedule(config_with(*space, knobs)).state().trace;
          };
          records[task.key] = task.has(Trait::softmax) ? Tuned{trace, 1} : Tuned{{}, 1000};
        }
      }
    }
  }
  complete_schedule(schedule, target, [&](const std::string& key) { return std::optional(records.at(key)); });
  return schedule;
}

inline std::size_t kernel_count(const Schedule& schedule) { return ir::kernel_roots(schedule).size(); }

}  // namespace weft::testing
