#pragma once

// From loops to axes. Every guard of a tail and of a region's edge derives from here.

#include <map>
#include <memory>
#include <unordered_map>

#include "schedules/state.h"

namespace weft::ir {

/// The length of each loop that a stage ever had, given those of its axes.
using LoopLengths = std::unordered_map<const VarNode*, Extent>;
LoopLengths loop_lengths(const StageState& stage, const Extents& shape);

/// One place in a kernel where a stage is computed.
struct Instance {
  const StageState& stage;
  Tensor buffer;
  Memory memory;
  LoopLengths lengths;
  std::vector<Expr> origins;         // of a region or an update: where it starts along each axis
  const Instance* served = nullptr;  // of a cache: the stage whose loops its body uses

  const Extent& length_of(const Axis& loop) const { return lengths.at(loop.node().get()); }
  std::int64_t extent_of(const Axis& loop) const { return length_of(loop).max(); }
};

/// The variable of each loop that encloses a statement.
using Scope = std::map<std::pair<const Instance*, const VarNode*>, Axis>;

/// A condition under which some variables are within their extents.
struct Guard {
  Expr condition;
  const Instance* instance;
  const Relation* split = nullptr;  // null for the edge of a region, and for a loop that runs past its length
};
using Guards = std::vector<const Guard*>;
Expr all_of(const Guards& guards);

/// Defines, for one statement, the variables that it needs in terms of the loops in scope.
class Bindings {
 public:
  Bindings(const ScheduleState& schedule, const Instance& instance, const Scope& scope);

  /// A loop or an axis, counted from the start of the tile.
  Expr position(const Axis& loop);
  /// An axis, counted from the start of the stage.
  Expr value(const Axis& axis) { return value(0, axis).value(); }
  /// Binds each of `axes`, so that `guards` covers them.
  void require(const std::vector<Axis>& axes);
  /// A part of the stage's body in terms of bound variables. Loads are wrapped in those of `unguarded` that they need.
  Expr translate(const Expr& e, const Guards& unguarded = {});

  /// The guards of the stage's own loops, and those of the stages that it serves as a cache.
  Guards own_guards() const { return select_guards(true); }
  Guards served_guards() const { return select_guards(false); }
  /// The binds and lets, to go before the statement.
  const Block& statements() const { return statements_; }

 private:
  struct Bound {
    std::optional<Axis> var;  // none for a loop that is always 0
    Guards guards;
    std::int64_t largest = 0;

    Expr value() const { return var ? Expr(*var) : make_int(i32, 0); }
  };

  const Bound& position(std::size_t frame, const Axis& loop);
  const Bound& value(std::size_t frame, const Axis& axis);
  void bind(std::size_t frame, const Relation& relation);
  Guards select_guards(bool own) const;

  const ScheduleState& schedule_;
  const Scope& scope_;
  std::vector<const Instance*> frames_;  // the stage, the stage that it serves, and so on
  std::map<std::pair<std::size_t, const VarNode*>, Bound> positions_;
  std::map<std::pair<std::size_t, const VarNode*>, Bound> values_;
  std::deque<Guard> guards_;
  Block statements_;
};

/// Whether `term` is sure to be zero in the iterations that `split` adds past the end, once those are padded.
bool vanishes_in_tail(const ScheduleState& schedule, const StageState& stage, const Relation& split, const Expr& term);

}  // namespace weft::ir
