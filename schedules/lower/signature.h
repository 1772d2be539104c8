#pragma once

// What a kernel takes, and in which order. This is the one place that decides it.

#include <string>
#include <vector>

#include "schedules/loop_ir.h"
#include "weft/target.h"

namespace weft::ir {

/// The storage with the weights last, then the params and lengths, the pitches, and what checks need. `as_in_arena` is
/// that of `ScheduleState`, and `params` those of the pipeline.
std::vector<Parameter> derive_signature(const Kernel& kernel, const Target& target,
                                        const std::vector<Tensor>& as_in_arena = {},
                                        const std::vector<Param>& params = {});

/// What a parameter counts for against `Target::max_arguments`. One that is not passed still counts, so that the count
/// is known before a kernel is lowered.
constexpr int argument_count(Parameter::Kind kind) { return kind == Parameter::Kind::arena ? 2 : 1; }
constexpr int arguments_for_checks =
    argument_count(Parameter::Kind::status) + argument_count(Parameter::Kind::first_check);

std::string to_string(const Parameter& parameter);

}  // namespace weft::ir
