#pragma once

// What a plan is run on, from --input and --param.

#include <vector>

#include "runtime/plan.h"
#include "tools/commands.h"
#include "weft/buffer.h"

namespace weft::tools {

struct Inputs {
  std::vector<Buffer> tensors;  // both in the plan's order
  std::vector<double> params;
};

Inputs gather_inputs(const runtime::Plan& plan, const InputFlags& flags);
/// `flags`, with each input that they name by an alias under its own name.
InputFlags without_aliases(InputFlags flags, const Model& model);

}  // namespace weft::tools
