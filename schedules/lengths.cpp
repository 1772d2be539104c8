#include "schedules/lengths.h"

#include <algorithm>
#include <functional>

#include "dsl/simplify.h"
#include "dsl/traverse.h"

namespace weft::ir {
namespace {

// Past these, a position is left as it was written.
constexpr size_t max_terms = 64;
constexpr int64_t max_magnitude = int64_t{1} << 58;

// In i32 unless that could overflow.
Expr widening(Op op, const Expr& a, const Expr& b) {
  const bool is_narrow = a->range.within(INT32_MIN, INT32_MAX) && b->range.within(INT32_MIN, INT32_MAX);
  if (is_narrow) {
    if (Expr narrow = make(op, {make_cast(i32, a), make_cast(i32, b)}); !narrow->wraps) return narrow;
  }
  return make(op, {make_cast(i64, a), make_cast(i64, b)});
}

Expr value_of(const Extent& extent) { return as_operand(extent, extent.max() > INT32_MAX ? i64 : i32); }

bool is_uniform(const Expr& e) {
  const auto is_axis = [](const Var& var) { return var->kind == VarNode::Kind::axis; };
  return !e->has_load && std::ranges::none_of(free_vars(e), is_axis);
}

/// coefficient * index * the product of `factors`, which are the same all over a launch.
struct Term {
  Expr index;  // may be absent
  std::vector<Expr> factors;
  int64_t coefficient = 1;

  bool is_like(const Term& other) const {
    return (index.defined() ? other.index.defined() && equal(index, other.index) : !other.index.defined()) &&
           equal(factors, other.factors);
  }
  Term times(const Term& uniform) const {
    Term result{index, factors, coefficient * uniform.coefficient};
    result.factors.insert(result.factors.end(), uniform.factors.begin(), uniform.factors.end());
    std::ranges::stable_sort(result.factors, {}, [](const Expr& e) { return e->hash; });
    return result;
  }
  Expr product() const {
    Expr result;
    for (const Expr& factor : factors) result = result.defined() ? widening(Op::mul, result, factor) : factor;
    if (!index.defined()) return result.defined() ? result : make_int(i32, 1);
    return result.defined() ? widening(Op::mul, index, result) : index;
  }
};
using Terms = std::vector<Term>;

void add(Terms& terms, const Term& term) {
  const auto like = std::ranges::find_if(terms, [&](const Term& other) { return other.is_like(term); });
  if (like == terms.end()) {
    if (term.coefficient != 0) terms.push_back(term);
  } else if ((like->coefficient += term.coefficient) == 0) {
    terms.erase(like);
  }
}

// A sum stays one factor, so that it equals the divisor that it came from.
Term factored(const Expr& uniform) {
  Linear sum = Linear::of(uniform);
  if (sum.terms.empty()) return {.coefficient = sum.constant};
  if (sum.terms.size() == 1 && sum.constant == 0) {
    const auto& [atom, coefficient] = sum.terms[0];
    if (atom->op != Op::mul || atom->wraps) return {.factors = {atom}, .coefficient = coefficient};
    return factored(atom->args[0]).times(factored(atom->args[1])).times({.coefficient = coefficient});
  }
  const int64_t common = sum.divisor();
  sum.constant /= common;
  for (Linear::Term& term : sum.terms) term.coefficient /= common;
  return {.factors = {sum.expr()}, .coefficient = common};
}

// Adds `e` times `scale`.
void expand(const Expr& e, const Term& scale, Terms& terms) {
  const Linear sum = Linear::of(e);
  add(terms, scale.times({.coefficient = sum.constant}));
  for (const auto& [atom, coefficient] : sum.terms) {
    const Term scaled = scale.times({.coefficient = coefficient});
    const bool multiplies = atom->op == Op::mul && !atom->wraps;
    if (is_uniform(atom)) {
      add(terms, scaled.times(factored(atom)));
    } else if (multiplies && (is_uniform(atom->args[0]) || is_uniform(atom->args[1]))) {
      const bool scale_last = is_uniform(atom->args[1]);
      expand(atom->args[!scale_last], scaled.times(factored(atom->args[scale_last])), terms);
    } else {
      add(terms, Term{atom}.times(scaled));
    }
  }
}

/// `number / divisor`, with nested quotients as one.
struct Quotient {
  Terms number;
  Term divisor;

  Quotient(const Expr& dividend, Term by) : divisor(std::move(by)) {
    Expr rest = dividend;
    while (true) {
      const Linear sum = Linear::of(rest);
      if (sum.terms.size() != 1 || sum.constant != 0 || sum.terms[0].coefficient != 1) break;
      const Expr& atom = sum.terms[0].atom;
      if (atom->op != Op::div || atom->wraps || !is_uniform(atom->args[1]) || atom->args[1]->range.min < 0) break;
      divisor = divisor.times(factored(atom->args[1]));
      rest = Expr(atom->args[0]);
    }
    expand(rest, {}, number);
  }

  bool equals(const Quotient& other) const {
    const auto same_term = [](const Term& a, const Term& b) { return a.is_like(b) && a.coefficient == b.coefficient; };
    return same_term(divisor, other.divisor) && std::ranges::is_permutation(number, other.number, same_term);
  }
};

bool is_digit(const Expr& index, Op op) {
  return index.defined() && index->op == op && !index->wraps && is_uniform(index->args[1]);
}

bool is_positive(const Term& divisor, const Extents& filled) {
  return divisor.coefficient > 0 && std::ranges::all_of(divisor.factors, [&](const Expr& factor) {
           const std::optional<Extent> length = as_extent(factor);
           if (!length || length->min() != 0) return length && length->min() > 0;
           return std::ranges::any_of(filled, [&](const Extent& whole) {
             return !whole.is_static() && exact_quotient(whole, *length).has_value();
           });
         });
}

// x % d + x / d * d is x.
bool join_one(Terms& terms, const Extents& filled, const ExprMap<Expr>& quotients) {
  for (const Term& low : Terms(terms)) {
    if (!is_digit(low.index, Op::mod)) continue;
    const Term radix = factored(low.index->args[1]);
    const Quotient wanted(low.index->args[0], radix);
    const Term scale{.factors = low.factors, .coefficient = low.coefficient};
    const Term weight = scale.times(radix);
    const auto high = std::ranges::find_if(terms, [&](const Term& term) {
      const Expr index = term.index.defined() && quotients.contains(term.index) ? quotients.at(term.index) : term.index;
      return is_digit(index, Op::div) && term.coefficient == weight.coefficient &&
             equal(term.factors, weight.factors) && Quotient(index->args[0], factored(index->args[1])).equals(wanted);
    });
    if (high == terms.end() || !is_positive(wanted.divisor, filled)) continue;
    terms.erase(high);
    add(terms, low.times({.coefficient = -1}));
    expand(low.index->args[0], scale, terms);
    return true;
  }
  return false;
}

}  // namespace

Axis make_loop_axis(std::string name, const Extent& length, bool wide) {
  Axis axis = make_axis(std::move(name), length.max(), wide);
  if (length.is_static()) return axis;
  VarNode node = *axis.node();
  node.length = length;
  return Axis(std::make_shared<const VarNode>(std::move(node)));
}

bool is_known_to_host(const Extent& extent) {
  return extent.is_static() || std::ranges::none_of(free_vars(extent.formula()), is_computed);
}

bool uses_param(const Expr& e) {
  return std::ranges::any_of(free_vars(e), [](const Var& var) { return var->kind == VarNode::Kind::param; });
}

bool is_empty(const Tensor& tensor) { return std::ranges::count(tensor->shape, 0) > 0; }

Extent split_length(const Extent& whole, int64_t factor) {
  if (whole.is_static()) return ceil_div(whole.max(), factor);
  return factor == 1 ? whole : ceil_quotient(whole, factor);
}

Expr is_below(const Expr& index, const Extent& length) {
  if (length.is_static()) return index < length.max();
  const Type type = index.type() == i32 && length.max() <= INT32_MAX ? i32 : i64;
  return make(Op::lt, {make_cast(type, index), as_operand(length, type)});
}

Expr flat_position(const std::vector<Expr>& indices, const Extents& extents) {
  if (std::all_of(extents.begin() + !extents.empty(), extents.end(), std::mem_fn(&Extent::is_static)))
    return flat_index(indices, extents.max());
  Expr position = indices[0];
  for (size_t d = 1; d < indices.size(); ++d)
    position = widening(Op::add, widening(Op::mul, position, value_of(extents[d])), indices[d]);
  return position;
}

std::vector<Expr> digits_of(const Expr& position, const Extents& extents) {
  size_t count = extents.size();
  while (count > 1 && extents[count - 1].is_static()) --count;
  if (count <= 1) return unflatten(position, extents.max());
  // The static digits at the end come off first, so that the lanes of a vector drop out of the rest.
  const Extents tail(extents.begin() + static_cast<int>(count) - 1, extents.end());
  std::vector<Expr> digits = unflatten(position, tail.max());
  const Expr number = digits[0];
  digits.insert(digits.begin(), count - 1, Expr());
  Expr stride;
  for (size_t d = count; d-- > 0;) {
    const Expr radix = value_of(extents[d]);
    digits[d] = stride.defined() ? widening(Op::div, number, stride) : number;
    if (d == 0) break;
    digits[d] = widening(Op::mod, digits[d], radix);
    stride = stride.defined() ? widening(Op::mul, stride, radix) : radix;
  }
  return digits;
}

Expr join_at_lengths(const Expr& position, const Extents& filled, const ExprMap<Expr>& quotients) {
  Expr simple = simplify(position);
  if (filled.is_static() || !simple->range.within(-max_magnitude, max_magnitude)) return simple;
  Terms terms;
  expand(simple, {}, terms);
  for (size_t round = 0; round < max_terms && join_one(terms, filled, quotients); ++round) {
  }
  Linear sum;
  for (const Term& term : terms) {
    const Expr product = term.product();
    const double largest = std::max(-static_cast<double>(product->range.min), static_cast<double>(product->range.max));
    if (terms.size() > max_terms ||
        largest * std::abs(static_cast<double>(term.coefficient)) > static_cast<double>(max_magnitude) / max_terms)
      return simple;
    sum.add(Linear::of(product), term.coefficient);
  }
  return simplify(sum.expr());
}

}  // namespace weft::ir
