#pragma once

#include "weft/pipeline.h"

namespace weft::autoscheduler {

/// A pipeline with the arguments of `pipeline`, whose one output says how far rounding in f32 may move each element of
/// output number `output`. Where terms cancel, that is far more than the element's own size would suggest.
Pipeline rounding_errors(const Pipeline& pipeline, int output);

}  // namespace weft::autoscheduler
