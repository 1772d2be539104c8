#pragma once

#include "schedules/loop_ir.h"
#include "weft/target.h"

namespace weft::ir {

/// What isl may spend on one proof. It counts steps and not time, so a schedule's fate is the same on every machine.
constexpr long default_proof_operations = 2'000'000;

/// Proves that `kernel` stays in bounds, reads only what was written, writes its whole result, is free of races,
/// reaches its barriers on every thread, keeps values within their scopes and fits `target`. Throws `Error` otherwise.
void verify(const Kernel& kernel, const Target& target, long proof_operations = default_proof_operations);

/// Proves that `kernel` needs no value of a state that one of `earlier`, the updates of the launches before it, may
/// have replaced. It must be called for each launch, as it is not a property of the kernel's code.
void verify_state_reads(const Kernel& kernel, const std::vector<Update>& earlier);

/// Proves that a stage's definition reads each tensor within its shape. Its kernel would not show a read past the end
/// of a stage that is inlined, and would report the point in terms of loops and tiles.
void verify_definition(const Tensor& stage);

/// The first step of `verify`: threads, memory and arguments against the profile. Throws "device-limit".
void check_limits(const Kernel& kernel, const Target& target);

}  // namespace weft::ir
