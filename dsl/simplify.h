#pragma once

#include <utility>
#include <vector>

#include "dsl/ir.h"

namespace weft::ir {

/// An equal expression that is cheaper to compute, given that each variable is in its range. Integer arithmetic becomes
/// a sum of terms in which divisions and remainders have been cancelled where they can be. Float arithmetic keeps its
/// order.
Expr simplify(const Expr& e);

/// constant + the sum of coefficient * atom, over the mathematical integers.
struct Linear {
  struct Term {
    Expr atom;  // anything but a sum, a multiple or a constant
    std::int64_t coefficient;
  };
  std::vector<Term> terms;
  std::int64_t constant = 0;

  /// The terms of an integer expression. Simplify it first to cancel its divisions.
  static Linear of(const Expr& e);

  void add(const Expr& atom, std::int64_t coefficient);
  void add(const Linear& other, std::int64_t scale = 1);
  Range range() const;
  /// The largest number that is known to divide the value; 0 if the value is 0.
  std::int64_t divisor() const;
  /// The sum as an expression: an i32 if every partial sum fits in one, else an i64.
  Expr expr() const;
};

/// The row-major position of `indices` in `shape`, unsimplified, in a type that is wide enough.
Expr flat_index(const std::vector<Expr>& indices, const Shape& shape);
/// The inverse. The first index is not reduced, so it passes its extent when `position` is out of range.
std::vector<Expr> unflatten(const Expr& position, const Shape& shape);

}  // namespace weft::ir
