#pragma once

// The algebra behind an extent: polynomials whose atoms are lengths, quotients by constants, minima and maxima.

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "dsl/ir.h"

namespace weft::ir::algebra {

// A few bytes of a file can ask for a formula of any size.
constexpr std::size_t max_terms = 64;
constexpr int max_nodes = 512;

struct Term {
  std::vector<Expr> atoms;  // in order
  std::int64_t coefficient;
};

struct Polynomial {
  std::vector<Term> terms;  // highest degree first, and none is zero

  Polynomial(std::int64_t value = 0);
  explicit Polynomial(Term term) { add(std::move(term)); }

  void add(Term term);
  std::int64_t constant() const { return !terms.empty() && terms.back().atoms.empty() ? terms.back().coefficient : 0; }
  bool is_constant() const { return terms.empty() || terms[0].atoms.empty(); }
};

Polynomial single(const Expr& atom);
Polynomial operator+(Polynomial a, const Polynomial& b);
Polynomial operator-(const Polynomial& a, const Polynomial& b);
Polynomial operator*(const Polynomial& a, const Polynomial& b);
Polynomial quotient(const Polynomial& p, std::int64_t divisor);
/// `op` is min or max.
Polynomial extreme(Op op, const Polynomial& a, const Polynomial& b);
/// x - x / 2 is (x + 1) / 2. Padding to an even size leaves the first form, and each stride would nest it in the next.
Polynomial without_halves(const Polynomial& p);
Range bounds(const Polynomial& p);

/// In i32 unless some part of it could overflow that.
Expr expression(const Polynomial& p);
/// The polynomial of an expression that `expression` wrote.
Polynomial read(const Expr& e);
/// Takes one from `left` for each node.
bool fits_in_nodes(const Expr& e, int& left);

}  // namespace weft::ir::algebra
