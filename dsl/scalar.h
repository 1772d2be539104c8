#pragma once

// What each operation means. The simplifier and the evaluator call this, and the back ends are tested against it.

#include <span>

#include "dsl/ir.h"

namespace weft::ir {

/// out[i] = a[i] op b[i], for operands of `type`. A unary operation ignores `b`. The results are exact or doubles:
/// `narrow` completes them.
void apply(Op op, Type type, const Scalar* a, const Scalar* b, std::span<Scalar> out);
/// Wraps or rounds to `type`.
void narrow(Type type, std::span<Scalar> values);
/// The least magnitude that rounds to an infinite f16.
inline constexpr float half_overflow = 65520;
/// Whether `value` is finite, and its f16 is not.
bool overflows_half(double value);
/// What `cast` means.
Scalar convert(Type from, Type to, Scalar value);

Scalar read_element(Type type, const std::byte* data, std::int64_t position);
void write_element(Type type, std::byte* data, std::int64_t position, Scalar value);

}  // namespace weft::ir
