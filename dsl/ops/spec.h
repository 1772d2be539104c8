#pragma once

#include <string_view>

#include "weft/pipeline.h"

namespace weft::ops {

/// The pipeline of one library operator, from "NAME,key=value,...": what follows "op:" in a SOURCE. Weights are seeded
/// constants. `type` is the default of the key `dtype`.
Pipeline pipeline_from_spec(std::string_view spec, Type type = f32);

}  // namespace weft::ops
