// Weft has no doubles, but exporters cast to one to compare a tensor with a number. That can be done exactly without.
#pragma once

#include "models/onnx/call.h"

namespace weft::onnx {

bool is_double(const Binding& binding);
/// Gives input 0 as a double, which only a comparison or another cast can read.
void cast_to_double(Call& call);
/// Compares inputs 0 and 1, which are doubles.
void compare_doubles(Call& call, Expr (*compare)(const Operand&, const Operand&));

}  // namespace weft::onnx
