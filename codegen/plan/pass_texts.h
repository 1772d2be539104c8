#pragma once

#include <string>
#include <vector>

#include "weft/schedule.h"
#include "weft/target.h"

namespace weft::ir {

struct PassText {
  std::string pass;
  std::string text;  // the loop IR after it
};

/// One for each pass of lowering and of code generation, in order, for one of the `kernel_roots` of a schedule that
/// compiles.
std::vector<PassText> pass_texts(const Schedule& schedule, const Tensor& root, const Target& target);

}  // namespace weft::ir
