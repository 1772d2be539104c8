#pragma once

// A pipeline's lengths and extents in the plan's terms.

#include <cstdint>
#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "dsl/ir.h"
#include "runtime/lengths.h"
#include "weft/pipeline.h"

namespace weft::ir {

/// Adds lengths and terms to a plan. Equal terms are stored once.
class Formulas {
 public:
  using Formula = runtime::Formula;
  using Operation = runtime::Term::Operation;

  /// Adds the lengths that a call gives and that state keeps. Both arguments must outlive this.
  Formulas(runtime::Plan& plan, const Pipeline& pipeline);

  Formula number(std::int64_t value) { return add({Operation::number, value}); }
  /// The plan's reader can tell that it stays within the extent's range, and at or below `most`.
  Formula of(const Extent& extent, std::int64_t most = INT64_MAX);
  Formula of(const Var& length) { return add({Operation::length, static_cast<std::int64_t>(length_number(length))}); }
  /// None if they are static.
  std::vector<Formula> of(const Extents& extents);
  /// The same as `of`, but an extent that a kernel computes counts for its maximum.
  Formula before_run(const Extent& extent);
  /// Throws if it could overflow.
  Formula combine(Operation operation, Formula a, Formula b);
  /// Empty if it is a number.
  std::optional<Formula> if_variable(Formula formula) const;

  /// The computed lengths that formulas have used, by their numbers in the plan, each with the stage that holds it.
  const std::map<std::size_t, Tensor>& computed() const { return computed_; }

 private:
  Formula add(const runtime::Term& term);
  Formula translate(const Expr& e);
  std::size_t length_number(const Var& var);

  runtime::Plan& plan_;
  const Pipeline& pipeline_;
  std::vector<Var> vars_;                // beside the plan's lengths
  std::vector<runtime::Bounds> bounds_;  // beside its terms
  std::map<std::tuple<Operation, std::int64_t, Formula, Formula>, Formula> known_;
  std::map<std::size_t, Tensor> computed_;
};

}  // namespace weft::ir
