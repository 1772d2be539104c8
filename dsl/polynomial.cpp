#include "dsl/polynomial.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <optional>

#include "dsl/error.h"
#include "dsl/traverse.h"

namespace weft::ir::algebra {
namespace {

// How many atoms one search for bounds may open. Each can double the work.
constexpr int max_openings = 24;

[[noreturn]] void refuse_size() { fail("bad-shape", {}, "an extent is too large, or its formula too long"); }

int64_t plus(int64_t a, int64_t b) {
  if (__builtin_add_overflow(a, b, &a) || a == INT64_MIN) refuse_size();
  return a;
}

int64_t times(int64_t a, int64_t b) {
  if (__builtin_mul_overflow(a, b, &a) || a == INT64_MIN) refuse_size();
  return a;
}

// Hashes follow names, so the order is the same in every process.
bool atom_precedes(const Expr& a, const Expr& b) { return a->hash < b->hash; }

// Highest degree first. Multiplying two terms by a third keeps their order, which long division needs.
bool term_precedes(const Term& a, const Term& b) {
  if (a.atoms.size() != b.atoms.size()) return a.atoms.size() > b.atoms.size();
  return std::ranges::lexicographical_compare(a.atoms, b.atoms, atom_precedes);
}

bool is_multiple_of(const Term& term, Op op) { return term.atoms.size() == 1 && term.atoms[0]->op == op; }
int64_t divisor_of(const Expr& quotient) { return quotient->args[1]->value.integer; }

Polynomial atom_of(Op op, const Polynomial& a, const Polynomial& b) {
  Expr x = expression(a), y = expression(b);
  const bool in_order = op == Op::div || b.is_constant() || (!a.is_constant() && atom_precedes(x, y));
  if (!in_order) std::swap(x, y);
  const Type type = std::max(x.type(), y.type());
  return single(make(op, {make_cast(type, x), make_cast(type, y)}));
}

Range bounds(const Polynomial& p, int& openings);

Range common_part(const Range& a, const Range& b) { return {std::max(a.min, b.min), std::min(a.max, b.max)}; }

Range bounds_of_atom(const Expr& atom, int& openings) {
  if (atom->op == Op::var) return atom->range;
  const Range a = bounds(read(atom->args[0]), openings), b = bounds(read(atom->args[1]), openings);
  if (atom->op == Op::div) return {floor_div(a.min, b.min), floor_div(a.max, b.min)};
  if (atom->op == Op::min) return {std::min(a.min, b.min), std::min(a.max, b.max)};
  return {std::max(a.min, b.min), std::max(a.max, b.max)};
}

// Takes the atoms as independent. Counting each from its least value makes a product such as (h - 2) * (w - 2) exact.
Range bounds_by_terms(const Polynomial& p, int& openings) {
  ExprMap<Range> ranges;
  Polynomial shifted;
  for (const Term& term : p.terms) {
    Polynomial product = term.coefficient;
    for (const Expr& atom : term.atoms) {
      if (!ranges.contains(atom)) ranges.emplace(atom, bounds_of_atom(atom, openings));
      product = product * (single(atom) + ranges.at(atom).min);
    }
    shifted = shifted + product;
  }
  Range range{shifted.constant(), shifted.constant()};
  for (const Term& term : shifted.terms) {
    int64_t most = term.atoms.empty() ? 0 : term.coefficient;
    for (const Expr& atom : term.atoms) most = times(most, plus(ranges.at(atom).max, -ranges.at(atom).min));
    int64_t& end = most < 0 ? range.min : range.max;
    end = plus(end, most);
  }
  return range;
}

// `p` as two factors, one with the atoms that `is_first` picks and one with the others, if it has that form.
std::optional<std::pair<Polynomial, Polynomial>> factored(const Polynomial& p,
                                                          const std::function<bool(const Expr&)>& is_first) {
  const auto parted = [&](const Term& term) {
    std::pair<Term, Term> parts{{{}, term.coefficient}, {{}, term.coefficient}};
    for (const Expr& atom : term.atoms) (is_first(atom) ? parts.first : parts.second).atoms.push_back(atom);
    return parts;
  };
  const auto lead = parted(p.terms[0]);
  Polynomial first, second;
  int64_t common = 0;
  for (const Term& term : p.terms) {
    const auto [a, b] = parted(term);
    if (equal(a.atoms, lead.first.atoms)) second.add(b);
    if (!equal(b.atoms, lead.second.atoms)) continue;
    first.add(a);
    common = std::gcd(common, term.coefficient);
  }
  if (first.is_constant() || second.is_constant() || first.terms.size() * second.terms.size() != p.terms.size())
    return std::nullopt;
  for (Term& term : first.terms) term.coefficient /= common;
  for (Term& term : second.terms) term.coefficient /= lead.first.coefficient / common;
  return (first * second - p).terms.empty() ? std::optional(std::pair(first, second)) : std::nullopt;
}

// The terms of a product such as (h - h / 2) * (w - w / 2) do not show that it is positive, and its factors do.
Range bounds_by_factors(const Polynomial& p, const Range& plain, int& openings) {
  const auto subtracts = [](const Term& term) { return term.coefficient < 0 && term.atoms.size() > 1; };
  if (std::ranges::none_of(p.terms, subtracts)) return plain;
  for (const Expr& atom : p.terms[0].atoms) {
    auto factors = factored(p, [&](const Expr& other) { return equal(other, atom); });
    if (!factors) factors = factored(p, [&](const Expr& other) { return free_vars(other) == free_vars(atom); });
    if (!factors) continue;
    const Range a = bounds(factors->first, openings), b = bounds(factors->second, openings);
    const auto [least, most] =
        std::minmax({times(a.min, b.min), times(a.min, b.max), times(a.max, b.min), times(a.max, b.max)});
    return common_part(plain, {least, most});
  }
  return plain;
}

// Extremes that make one comparison, as max(n - 5, 0) and max(5 - n, 0) do, are written with `atom` alone.
Polynomial without_twins(const Polynomial& p, const Expr& atom) {
  const Polynomial a = read(atom->args[0]), b = read(atom->args[1]);
  const Polynomial larger = atom->op == Op::max ? single(atom) : a + b - single(atom);
  Polynomial result = p;
  for (const Term& term : p.terms) {
    if ((!is_multiple_of(term, Op::min) && !is_multiple_of(term, Op::max)) || equal(term.atoms[0], atom)) continue;
    Polynomial c = read(term.atoms[0]->args[0]), d = read(term.atoms[0]->args[1]);
    if ((c - d + a - b).terms.empty()) std::swap(c, d);
    if (!(c - d - a + b).terms.empty()) continue;
    const Polynomial value = term.atoms[0]->op == Op::max ? larger + c - a : d + a - larger;
    result = result - Polynomial(term) + value * term.coefficient;
  }
  return result;
}

// Where terms pull opposite ways, as in h - h / 2 * 2, an atom is opened so that its operands can cancel.
Range bounds(const Polynomial& p, int& openings) {
  if (p.is_constant()) return {p.constant(), p.constant()};
  const Range plain = bounds_by_factors(p, bounds_by_terms(p, openings), openings);
  if (p.terms.size() - (p.constant() != 0) < 2 || openings <= 0) return plain;
  const Term* deepest = nullptr;
  for (const Term& term : p.terms) {
    if (term.atoms.size() == 1 && term.atoms[0]->depth > (deepest ? deepest->atoms[0]->depth : 1)) deepest = &term;
  }
  if (deepest == nullptr) return plain;
  --openings;
  const Expr& atom = deepest->atoms[0];
  if (atom->op != Op::div) {
    const Polynomial fewer = without_twins(p, atom);
    if (!(fewer - p).terms.empty()) return common_part(plain, bounds(fewer, openings));
  }
  const int64_t scale = deepest->coefficient;
  const Polynomial rest = p - Polynomial(*deepest);
  Range opened;
  if (atom->op == Op::div) {
    const int64_t divisor = divisor_of(atom), dropped = times(-scale, divisor - 1);
    const Range scaled = bounds(rest * divisor + read(atom->args[0]) * scale, openings);
    opened = {ceil_div(plus(scaled.min, std::min<int64_t>(dropped, 0)), divisor),
              floor_div(plus(scaled.max, std::max<int64_t>(dropped, 0)), divisor)};
  } else {
    const Range a = bounds(rest + read(atom->args[0]) * scale, openings);
    const Range b = bounds(rest + read(atom->args[1]) * scale, openings);
    opened = (atom->op == Op::max) == (scale > 0) ? Range{std::max(a.min, b.min), std::max(a.max, b.max)}
                                                  : Range{std::min(a.min, b.min), std::min(a.max, b.max)};
  }
  return common_part(plain, opened);
}

}  // namespace

Polynomial::Polynomial(int64_t value) { add({{}, times(value, 1)}); }

void Polynomial::add(Term term) {
  const auto like = std::ranges::find_if(terms, [&](const Term& t) { return equal(t.atoms, term.atoms); });
  if (like != terms.end()) {
    like->coefficient = plus(like->coefficient, term.coefficient);
    if (like->coefficient == 0) terms.erase(like);
  } else if (term.coefficient != 0) {
    if (terms.size() == max_terms || std::ssize(term.atoms) > max_rank) refuse_size();
    const auto place = std::ranges::upper_bound(terms, term, term_precedes);
    terms.insert(place, std::move(term));
  }
}

bool fits_in_nodes(const Expr& e, int& left) {
  return --left >= 0 && std::ranges::all_of(e->args, [&](const Expr& arg) { return fits_in_nodes(arg, left); });
}

Polynomial operator+(Polynomial a, const Polynomial& b) {
  for (const Term& term : b.terms) a.add(term);
  return a;
}

Polynomial operator*(const Polynomial& a, const Polynomial& b) {
  Polynomial result;
  for (const Term& x : a.terms) {
    for (const Term& y : b.terms) {
      Term term{std::vector<Expr>(x.atoms.size() + y.atoms.size()), times(x.coefficient, y.coefficient)};
      std::ranges::merge(x.atoms, y.atoms, term.atoms.begin(), atom_precedes);
      result.add(std::move(term));
    }
  }
  return result;
}

Polynomial operator-(const Polynomial& a, const Polynomial& b) { return a + b * -1; }

Polynomial single(const Expr& atom) { return Polynomial(Term{{atom}, 1}); }

Polynomial read(const Expr& e) {
  switch (e->op) {
    case Op::constant: return e->value.integer;
    case Op::cast: return read(e->args[0]);
    case Op::add: return read(e->args[0]) + read(e->args[1]);
    case Op::sub: return read(e->args[0]) - read(e->args[1]);
    case Op::mul: return read(e->args[0]) * read(e->args[1]);
    default: return single(e);
  }
}

Expr expression(const Polynomial& p) {
  std::vector<Term> terms = p.terms;
  std::ranges::stable_partition(terms, [](const Term& term) { return term.coefficient > 0; });
  for (const Type type : {i32, i64}) {
    bool fits = true;
    const auto noted = [&](const Expr& e) { return fits &= !e->wraps, e; };
    Expr total;
    for (const auto& [atoms, coefficient] : terms) {
      Expr product;
      const auto multiply = [&](const Expr& e) {
        product = product.defined() ? noted(make(Op::mul, {product, e})) : e;
      };
      for (const Expr& atom : atoms) multiply(noted(make_cast(type, atom)));
      fits &= std::abs(coefficient) <= range_of(type).max;
      if (atoms.empty() || std::abs(coefficient) != 1) multiply(make_int(type, std::abs(coefficient)));
      if (!total.defined() && coefficient < 0) total = make_int(type, 0);
      total = total.defined() ? noted(make(coefficient > 0 ? Op::add : Op::sub, {total, product})) : product;
    }
    if (!total.defined()) return make_int(type, 0);
    if (int left = max_nodes; fits && fits_in_nodes(total, left)) return total;
  }
  refuse_size();
}

Range bounds(const Polynomial& p) {
  int openings = max_openings;
  return bounds(p, openings);
}

Polynomial quotient(const Polynomial& p, int64_t divisor) {
  Polynomial whole = floor_div(p.constant(), divisor), rest;
  int64_t common = divisor;
  for (const Term& term : p.terms) {
    if (term.atoms.empty()) continue;
    if (term.coefficient % divisor == 0) {
      whole.add({term.atoms, term.coefficient / divisor});
    } else {
      rest.add(term);
      common = std::gcd(common, term.coefficient);
    }
  }
  // Exporters round up as -(-h / 4). Products of such atoms would have no useful bounds.
  const auto is_negative = [](const Term& term) { return term.coefficient < 0; };
  if (!rest.terms.empty() && std::ranges::all_of(rest.terms, is_negative))
    return whole - quotient(Polynomial(divisor - 1 - floor_mod(p.constant(), divisor)) - rest, divisor);
  for (Term& term : rest.terms) term.coefficient /= common;
  rest = rest + floor_mod(p.constant(), divisor) / common;
  divisor /= common;
  for (const Term& term : rest.terms) {
    if (term.coefficient != 1 || !is_multiple_of(term, Op::div)) continue;
    const int64_t inner = divisor_of(term.atoms[0]);
    return whole + quotient((rest - Polynomial(term)) * inner + read(term.atoms[0]->args[0]), times(inner, divisor));
  }
  const Range range = bounds(rest);
  const int64_t least = floor_div(range.min, divisor);
  return whole + (least == floor_div(range.max, divisor) ? least : atom_of(Op::div, rest, divisor));
}

Polynomial without_halves(const Polynomial& p) {
  for (const Term& term : p.terms) {
    if (term.coefficient > 0 || !is_multiple_of(term, Op::div) || divisor_of(term.atoms[0]) % 2 != 0) continue;
    const int64_t half = divisor_of(term.atoms[0]) / 2;
    const Polynomial x = read(term.atoms[0]->args[0]), whole = half == 1 ? x : quotient(x, half);
    const Polynomial other = p - Polynomial(term) + (whole - quotient(x + half, 2 * half)) * term.coefficient;
    if ((other - other.constant()).terms.size() < (p - p.constant()).terms.size()) return other;
  }
  return p;
}

Polynomial extreme(Op op, const Polynomial& a, const Polynomial& b) {
  const auto wins = [op](const Polynomial& x, const Polynomial& y) {
    return bounds(op == Op::max ? x - y : y - x).min >= 0;
  };
  if (wins(a, b)) return a;
  if (wins(b, a)) return b;
  // max(max(h - 2, 0) - 2, 0) is max(h - 4, 0).
  for (const auto& [nested, other] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    for (const Term& term : nested->terms) {
      if (term.coefficient != 1 || !is_multiple_of(term, op)) continue;
      const Polynomial rest = *nested - Polynomial(term);
      const std::vector<Expr>& sides = term.atoms[0]->args;
      for (const int side : {0, 1}) {
        if (wins(*other, rest + read(sides[side]))) return extreme(op, rest + read(sides[1 - side]), *other);
      }
    }
  }
  return atom_of(op, a, b);
}

}  // namespace weft::ir::algebra
