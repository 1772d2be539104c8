#pragma once

// A schedule as the list of primitives that made it.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "weft/schedule.h"

namespace weft::ir {

/// One primitive in a trace. Tensors are numbered as in `ScheduleState::tensors`, and loops as in `StageState::known`.
struct Step {
  std::string primitive;
  int stage = 0;
  std::vector<int> loops;
  std::vector<std::int64_t> numbers;
  int other = -1;  // a second tensor, such as the consumer of compute_at or the source of cache_read

  // What it made. Replay works these out again, so JSON leaves them out.
  std::vector<int> made;  // loops
  int new_tensors = 0;
};

/// `ScheduleState::trace` is a schedule's own.
using Trace = std::vector<Step>;

/// Applies `trace` to a part of `schedule`. `tensors` are those that stand for `tensors_of` the pipeline that the trace
/// was made on. A stage that the trace inlines may have been inlined already.
void replay(Schedule& schedule, std::vector<Tensor> tensors, const Trace& trace);
/// The schedule that `trace` gives to the whole of `pipeline`.
Schedule replay(Pipeline pipeline, const Trace& trace);

/// The form of `Schedule::to_json`.
std::string trace_to_json(const Trace& trace);
/// Checks only the form. Whether the steps fit a pipeline shows when they are replayed.
Trace trace_from_json(std::string_view json);

}  // namespace weft::ir
