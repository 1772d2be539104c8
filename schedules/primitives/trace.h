#pragma once

#include <string_view>
#include <vector>

#include "weft/schedule.h"

namespace weft::ir {

/// Applies a trace from `Schedule::to_json` to a part of `schedule`. `tensors` are those that stand for `tensors_of`
/// the pipeline that the trace was made on. A stage that the trace inlines may have been inlined already.
void replay(Schedule& schedule, std::vector<Tensor> tensors, std::string_view json);

}  // namespace weft::ir
