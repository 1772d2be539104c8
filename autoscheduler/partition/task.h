#pragma once

// Cuts a pipeline into kernels, and presents each as a small pipeline that can be scheduled and timed alone.

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "dsl/extent.h"
#include "schedules/primitives/trace.h"
#include "weft/schedule.h"
#include "weft/target.h"

namespace weft::ir {
struct Replacement;
}

namespace weft::autoscheduler {

enum class Role : std::uint8_t;

/// What sets one of a task's tensors apart. It may have several.
enum class Trait : std::uint8_t {
  row_total,  // a stage that reduces over the output's rows and stays a stage, where the others may be inlined
  shared,     // a stage that other kernels read too, and so must be inlined
  held,       // a stage that is a small tile on the way to the output, and belongs in registers
  image,      // an input, or the output, that is an image in the pipeline that was cut
  interior,   // an input, or the output, that lies between two kernels there
  softmax,    // a stage that `fuse_softmax` of the output replaces
  local,      // a stage of which each group computes its own block, in local memory
};

/// The stages of one kernel.
struct Task {
  /// Of the structure: extents, types, expressions and `lengths`, but no names and no weights. Equal keys take equal
  /// schedules.
  std::string key;
  std::string label;  // for people
  /// One output. What the kernel reads from other kernels are its inputs; weights stay constants. Each length is
  /// a param.
  Pipeline pipeline;
  ir::LengthValues lengths;  // of the call that it is scheduled and timed for, and that the counts below are of
  std::int64_t flops = 0;
  std::int64_t bytes = 0;  // the least that it must read and write
  /// For each of `tensors_of(pipeline)`, the tensor that it stands for in the pipeline that was cut.
  std::vector<Tensor> originals;
  std::vector<std::pair<Tensor, Trait>> traits;
  /// Set if the kernel exists only once this is applied to the pipeline that was cut.
  std::shared_ptr<const ir::Replacement> rewrite;
  bool multiplies_tiles = false;  ///< Its contraction runs on Intrinsic::group_matrix.
  bool is_chained = false;
  /// Of a stage that the user began to schedule: the primitives on the output that each of its schedules starts with.
  ir::Trace hints;

  bool is(Trait trait, const Tensor& tensor) const;
  bool has(Trait trait) const;
  /// Row totals, held stages and local ones come after those that they read.
  std::vector<Tensor> all(Trait trait) const;

  /// The points or the elements at `lengths`. Estimates go by these, and what must fit goes by the maxima.
  std::int64_t typical(const Extents& extents) const;
  std::int64_t typical(const std::vector<Axis>& loops) const { return typical(ir::lengths_of(loops)); }
  std::int64_t typical(const Axis& loop) const { return typical(Extents{loop.length()}); }
  /// Whether `weights` are too large to be packed anew for each band of lengths.
  bool shares_packing(const Tensor& weights) const;
};

struct ScheduledKernel {
  Task task;
  ir::Trace trace;  // of a schedule of the task's pipeline
  bool tuned = false;
};

/// The task at other lengths, for estimates alone: it keeps its key.
Task at_lengths(Task task, ir::LengthValues lengths);

/// The task, fit to be run. Until then its large folded weights are zeros, which take no time and no memory.
Task with_weights(Task task);

/// The tensor of the whole pipeline that one of a task's own stands for.
Tensor original_of(const Task& task, const Tensor& tensor);

/// A part of the pipeline, and the ways to run it. Each alternative lists its kernels. The first is the pipeline as it
/// was written, and the others fuse two layers or rewrite some.
struct Choice {
  std::vector<std::vector<Task>> alternatives;
  double importance = 1;  // of a microsecond to the tuner, which is more in a band of short calls or in a repeat
  Tensor repeat;          // the innermost that it runs in, if any
};

/// The parts that `schedule` has yet to schedule, in launch order. A key may occur many times. A length that `typical`
/// lacks is taken at its maximum.
std::vector<Choice> find_choices(const Schedule& schedule, const Target& target, const ir::LengthValues& typical = {});
/// The same, for a caller that already has the result of `assign_roles`.
std::vector<Choice> find_choices(const Schedule& schedule, const Target& target, const ir::LengthValues& typical,
                                 const std::vector<Role>& roles);

}  // namespace weft::autoscheduler
