#pragma once

// Linear integer formulas, and the cheap exact reasoning that settles most proofs before isl is asked.

#include <compare>
#include <utility>
#include <vector>

namespace weft::ir::proof {

/// Holds any 64-bit value times any coefficient, so that the verifier's own arithmetic never wraps.
using Wide = __int128;

struct Interval {
  Wide min = 0;
  Wide max = 0;

  Wide span() const { return max - min; }
  bool within(const Interval& other) const { return min >= other.min && max <= other.max; }
};

/// constant + the sum of coefficient * unknown.
struct Affine {
  using Term = std::pair<int, Wide>;
  std::vector<Term> terms;  // by unknown, with no zero coefficient
  Wide constant = 0;

  Affine() = default;
  Affine(Wide value) : constant(value) {}
  static Affine of_unknown(int unknown);

  bool is_constant() const { return terms.empty(); }
  auto operator<=>(const Affine&) const = default;
};
Affine operator+(const Affine& a, const Affine& b);
Affine operator-(const Affine& a, const Affine& b);
Affine operator*(const Affine& a, Wide factor);
Wide divide_down(Wide a, Wide b);

/// A condition on unknowns. The default is true.
struct Formula {
  enum class Kind { all, any, nonnegative, zero };

  Kind kind = Kind::all;
  std::vector<Formula> parts;  // all, any
  Affine value;                // nonnegative, zero

  bool is_atom() const { return kind == Kind::nonnegative || kind == Kind::zero; }
  bool is_true() const { return kind == Kind::all && parts.empty(); }
  bool is_false() const { return kind == Kind::any && parts.empty(); }
};
Formula at_most(const Affine& a, const Affine& b);
Formula equals(const Affine& a, const Affine& b);
Formula inside(const Affine& a, const Interval& range);
Formula all(std::vector<Formula> parts);
Formula any(std::vector<Formula> parts);
Formula negate(const Formula& f);

struct Unknown {
  Interval range;
  /// Whether a proof may choose the value. Otherwise it must hold for every value.
  bool existential = false;
};
using Unknowns = std::vector<Unknown>;
/// A value for each unknown.
using Point = std::vector<Wide>;

Interval range_of(const Affine& a, const Unknowns& unknowns);
Wide value_at(const Affine& a, const Point& point);
/// For each unknown, the number of times that it occurs in `f`.
std::vector<int> count_uses(const Formula& f, const Unknowns& unknowns);

/// Narrows the ranges of `unknowns` to what `facts` allow. Returns false if that shows the facts to be contradictory.
bool narrow(const Formula& facts, Unknowns& unknowns);

/// A formula that holds exactly where some choice of the existential unknowns satisfies `f`. It is rid of those that
/// are digits of a mixed-radix number or equal to a sum of others; the ranges of the rest are narrowed.
Formula eliminate(const Formula& f, Unknowns& unknowns);

/// Whether any two solutions of `facts` that agree on `given` are sure to agree on `wanted`.
bool determines(const Formula& facts, Unknowns unknowns, const std::vector<Affine>& given,
                const std::vector<Affine>& wanted);

}  // namespace weft::ir::proof
