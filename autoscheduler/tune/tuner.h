#pragma once

#include <functional>

#include "runtime/plan.h"
#include "weft/autoschedule.h"
#include "worker/carrier.h"

namespace weft::autoscheduler {

/// How a candidate reaches a device.
struct Toolchain {
  std::function<runtime::Plan(const Schedule&)> compile;
  worker::Connector connect;
};

/// `tune`, with these in place of the compiler and the workers that the options name.
TuneReport tune_with(const std::vector<Schedule>& schedules, const Target& target, const TuneOptions& options,
                     const Toolchain& toolchain);

}  // namespace weft::autoscheduler
