#pragma once

// From a verified kernel to the form that a back end prints. These passes are not proved; the property test covers
// them.

#include "schedules/loop_ir.h"
#include "weft/target.h"

namespace weft::ir {

/// A kernel whose body holds only loops, guards, stores and barriers. A serial loop runs to its variable's length. Each
/// access has one index, its position in storage; that of an image has two, its position in a row and the row. A load
/// or a store of several lanes covers the consecutive positions from that one.
struct FlatKernel {
  Kernel kernel;
  Axis group;  // the launch's two variables. The length of this is the count that the host launches
  Axis thread;
  ExprMap<std::string> names;  // what the user called the loops and axes that some index expressions stand for
};

/// Replaces each tensorized nest that the target has an instruction for. A back end that spells them calls it first.
Kernel apply_intrinsics(Kernel kernel, const Target& target);

/// The part of that which makes the statements of Intrinsic::group_matrix.
Block multiply_tiles(const Kernel& kernel);
/// And those of Intrinsic::half_run. A reduction that has a barrier stays in f32.
Block sum_runs_in_halves(Kernel& kernel);

/// Runs the passes below, in order.
FlatKernel prepare_for_emission(const Kernel& kernel, const Target& target, const PassObserver& observer = {});

/// If the root is an image, collects its channels in registers, and stores them a texel at a time: in a vectorized loop
/// whose indices are those of the first channel.
Kernel gather_texels(Kernel kernel);
/// Substitutes binds and lets away, shares out each spread among the threads, and turns indices into positions.
FlatKernel flatten(const Kernel& kernel);
/// Puts all of a serial loop's body under each bound by a length that guards all of its effects. `flatten` ends with
/// it.
Block skip_past_lengths(const Block& body);
/// Moves the fill of each streamed tile to an earlier iteration, and if `in_background` adds the waits for its copies.
Block pipeline_streams(const Block& body, bool in_background);
/// Computes each prefetched stage ahead of its loop, into registers, and drops every produce. Needs flat indices.
void pipeline_prefetches(Kernel& kernel);
/// Takes the scale of quantised weights out of each unrolled run of a sum's terms that share it.
void scale_runs_once(Kernel& kernel);
/// Takes the lanes of a fill that transposes a local tile through registers, so that its loads stay vectors.
void transpose_in_registers(Kernel& kernel);
/// Turns each vectorized loop into whole vectors where it can, and into an unrolled loop where it cannot.
Block vectorize_loops(const Block& body);
/// Nests two loops in place of a serial one, where that takes divisions of its variable out of the inner.
Block split_divided_loops(const Block& body);
/// Writes out each iteration of the unrolled loops, unless the kernel would be very long.
Block unroll_in_source(const Block& body);
/// Cuts a serial loop in two where a guard on its variable turns, if that repeats no statement.
Block cut_guarded_loops(const Block& body);
/// Moves a condition out of the loops that it does not depend on, and removes the loops that run once or do nothing.
Block tidy(const Block& body);
/// Removes the roundings to f16 that change no result, and the checks of those that cannot overflow.
Block drop_idle_roundings(const Block& body);

/// `body`, inside an unrolled loop for each of `loops`.
Block unrolled(const std::vector<Axis>& loops, Block body);

/// Applies `values`, simplifies, and drops the guards that this decides.
Block substitute_and_simplify(const Block& body, const Substitution& values);

/// How far `index` moves with each step of `var`, if that is a constant.
std::optional<std::int64_t> stride_along(const Expr& index, const Axis& var);

}  // namespace weft::ir
