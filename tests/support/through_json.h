#pragma once

#include "dsl/print.h"
#include "weft/pipeline.h"

namespace weft::testing {

/// Kernel libraries are built and tuned from JSON, so it must keep all that a kernel's key depends on.
inline bool survives_json(const Pipeline& pipeline) {
  const auto structure_of = [](const Pipeline& whole) {
    ir::Fingerprint print(false);
    for (const Tensor& stage : whole.stages()) print.add(stage->body);
    return print.text();
  };
  return structure_of(pipelines_from_json(to_json({pipeline})).at(0)) == structure_of(pipeline);
}

}  // namespace weft::testing
