// An extent holds the canonical expression of a polynomial. Its arithmetic reads that back, and writes another.

#include "dsl/extent.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "dsl/error.h"
#include "dsl/traverse.h"

namespace weft {
namespace ir {
namespace {

// A few bytes of a file can ask for a formula of any size.
constexpr size_t max_terms = 64;
constexpr int max_nodes = 512;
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

bool fits_in_nodes(const Expr& e, int& left) {
  return --left >= 0 && std::ranges::all_of(e->args, [&](const Expr& arg) { return fits_in_nodes(arg, left); });
}

// Hashes follow names, so the order is the same in every process.
bool atom_precedes(const Expr& a, const Expr& b) { return a->hash < b->hash; }

struct Term {
  std::vector<Expr> atoms;  // in order
  int64_t coefficient;
};

// Highest degree first. Multiplying two terms by a third keeps their order, which long division needs.
bool term_precedes(const Term& a, const Term& b) {
  if (a.atoms.size() != b.atoms.size()) return a.atoms.size() > b.atoms.size();
  return std::ranges::lexicographical_compare(a.atoms, b.atoms, atom_precedes);
}

struct Polynomial {
  std::vector<Term> terms;  // in order, and none is zero

  Polynomial(int64_t value = 0) { add({{}, times(value, 1)}); }
  explicit Polynomial(Term term) { add(std::move(term)); }

  void add(Term term) {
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

  int64_t constant() const { return !terms.empty() && terms.back().atoms.empty() ? terms.back().coefficient : 0; }
  bool is_constant() const { return terms.empty() || terms[0].atoms.empty(); }
};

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
bool is_multiple_of(const Term& term, Op op) { return term.atoms.size() == 1 && term.atoms[0]->op == op; }
int64_t divisor_of(const Expr& quotient) { return quotient->args[1]->value.integer; }

// The polynomial of an expression that `expression` wrote.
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

// In i32 unless some part of it could overflow that.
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

// x - x / 2 is (x + 1) / 2. Padding to an even size leaves the first form, and each stride would nest it in the next.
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

Extent written(const Polynomial& p) {
  const Range range = bounds(p);
  if (range.min == range.max) return range.min;
  const Expr e = expression(p);
  return Extent(range.within(INT32_MIN, INT32_MAX) ? make_cast(i32, e) : e, {range.min, range.max});
}

std::optional<Extent> parsed(const Expr& e) {
  if (!is_integer(e.type()) || e.type() == u64 || e->has_load || e->has_reduce) return std::nullopt;
  if (e->op == Op::constant) return e->value.integer;
  if (e->op == Op::var) {
    if (e->var->kind != VarNode::Kind::param || !e->range.within(-INT32_MAX, INT32_MAX)) return std::nullopt;
    return written(single(e));
  }
  std::vector<Extent> args;
  for (const Expr& arg : e->args) {
    const std::optional<Extent> operand = parsed(arg);
    if (!operand) return std::nullopt;
    args.push_back(*operand);
  }
  switch (e->op) {
    case Op::cast: return args[0];
    case Op::neg: return -args[0];
    case Op::add: return args[0] + args[1];
    case Op::sub: return args[0] - args[1];
    case Op::mul: return args[0] * args[1];
    case Op::min: return min(args[0], args[1]);
    case Op::max: return max(args[0], args[1]);
    case Op::div:
    case Op::mod:
      if (!args[1].is_static() || args[1].max() < 1) return std::nullopt;
      return e->op == Op::div ? args[0] / args[1] : args[0] % args[1];
    default: return std::nullopt;
  }
}

// The cost model asks this for each candidate, so it builds no expression.
std::optional<int64_t> evaluated(const Expr& e, const LengthValues& values) {
  if (e->op == Op::constant) return e->value.integer;
  if (e->op == Op::var) {
    const auto found = values.find(e->var.get());
    return found == values.end() ? std::nullopt : std::optional(found->second);
  }
  const std::optional<int64_t> a = evaluated(e->args[0], values);
  if (!a || e->op == Op::cast) return a;
  const std::optional<int64_t> b = evaluated(e->args[1], values);
  if (!b) return b;
  switch (e->op) {
    case Op::add: return plus(*a, *b);
    case Op::sub: return plus(*a, -*b);
    case Op::mul: return times(*a, *b);
    case Op::div: return floor_div(*a, *b);
    default: return e->op == Op::min ? std::min(*a, *b) : std::max(*a, *b);
  }
}

Polynomial polynomial(const Extent& extent) { return extent.is_static() ? extent.max() : read(extent.formula()); }

}  // namespace

std::optional<Extent> as_extent(const Expr& e) {
  // One more, for the cast that may end a formula.
  int left = max_nodes + 1;
  return fits_in_nodes(e, left) ? parsed(e) : std::nullopt;
}

Var as_length(const Extent& extent) {
  if (extent.is_static()) return nullptr;
  const Expr& e = extent.formula();
  return e->op == Op::cast ? e->args[0]->var : e->var;
}

Expr as_operand(const Extent& extent, Type type) {
  return extent.is_static() ? Expr(extent) : make_cast(type, extent.formula());
}

std::optional<Extent> exact_quotient(const Extent& a, const Extent& b) {
  if (b.is(0)) return std::nullopt;
  const Polynomial divisor = polynomial(b);
  const Term& lead = divisor.terms[0];
  Polynomial rest = polynomial(a), result;
  for (size_t step = 0; !rest.terms.empty(); ++step) {
    Term term = rest.terms[0];
    if (step == max_terms || term.coefficient % lead.coefficient != 0) return std::nullopt;
    term.coefficient /= lead.coefficient;
    for (const Expr& atom : lead.atoms) {
      const auto found = std::ranges::find_if(term.atoms, [&](const Expr& e) { return equal(e, atom); });
      if (found == term.atoms.end()) return std::nullopt;
      term.atoms.erase(found);
    }
    result.add(term);
    rest = rest - divisor * Polynomial(term);
  }
  return written(result);
}

Extent ceil_quotient(const Extent& a, int64_t divisor) { return (a + (divisor - 1)) / divisor; }

Extent product_of(const Extents& extents) {
  if (extents.is_static()) return element_count(extents.max());
  Extent product = 1;
  for (const Extent& extent : extents) product = product * extent;
  return product;
}

Extents lengths_of(const std::vector<Axis>& axes) {
  Extents extents;
  for (const Axis& axis : axes) extents.push_back(axis.length());
  return extents;
}

std::string extents_text(const Extents& extents) {
  if (extents.is_static()) return shape_text(extents.max());
  std::vector<std::string> texts;
  for (const Extent& extent : extents) {
    const std::string text = to_string(extent);
    texts.push_back(extent.is_static() || as_length(extent) ? text : fmt::format("({})", text));
  }
  return join(texts, " x ");
}

std::optional<int64_t> value_of(const Extent& extent, const LengthValues& values) {
  return extent.is_static() ? extent.max() : evaluated(extent.formula(), values);
}

Shape shape_at(const Extents& extents, const LengthValues& values) {
  Shape shape;
  for (const Extent& extent : extents) {
    const std::optional<int64_t> value = value_of(extent, values);
    if (!value) fail("bad-shape", {}, fmt::format("the extent {} is not known until a run", to_string(extent)));
    shape.push_back(*value);
  }
  return shape;
}

Var make_computed_length(std::string name, const Tensor& source, int64_t max) {
  if (!is_stage(source) || source.rank() != 0 || source.type() != i32 || max > INT32_MAX ||
      !source->body->range.within(0, max)) {
    fail("bad-shape", source->where,
         fmt::format("'{}' is not a scalar i32 stage from 0 to {}, so it cannot be a length", source.name(), max));
  }
  return std::make_shared<const VarNode>(VarNode{.kind = VarNode::Kind::param,
                                                 .name = std::move(name),
                                                 .type = i32,
                                                 .range = {0, max},
                                                 .declared_max = static_cast<double>(max),
                                                 .source = source});
}

}  // namespace ir

Extent::Extent(const std::string& name, int64_t min, int64_t max, Location where) {
  if (min < 0 || min > max || max > INT32_MAX) {
    fail("bad-range", where,
         fmt::format("length '{}' has range {} to {}, which is empty or outside 0 to {}", name, min, max, INT32_MAX));
  }
  *this = Extent(Param(name, i32, static_cast<double>(min), static_cast<double>(max), where));
}

Extent::Extent(const Param& param, Location where) {
  const std::optional<Extent> extent = ir::as_extent(param);
  if (!extent) {
    fail("bad-range", where,
         fmt::format("parameter '{}' is a {} from {} to {}, and a length is an integer, not a u64, that fits in i32",
                     param.name(), to_string(param.type()), param.min(), param.max()));
  }
  *this = *extent;
}

bool Extent::is(const Extent& other) const {
  if (is_static() || other.is_static()) return min_ == other.min_ && max_ == other.max_;
  return ir::equal(formula_, other.formula_) || (*this - other).is(0);
}

Extent Extent::apply(Operation operation, const Extent& a, const Extent& b) {
  if (operation == Operation::divide && (!b.is_static() || b.max_ < 1)) {
    if (const auto exact = b.is_static() ? std::nullopt : ir::exact_quotient(a, b)) return *exact;
    fail("bad-shape", {}, fmt::format("the extent {} cannot be divided by {}", to_string(a), to_string(b)),
         {"a divisor is a positive number, or a factor of the extent"});
  }
  const ir::Polynomial x = ir::polynomial(a), y = ir::polynomial(b);
  switch (operation) {
    case Operation::add: return ir::written(x + y);
    case Operation::subtract: return ir::written(x - y);
    case Operation::multiply: return ir::written(x * y);
    case Operation::divide: return ir::written(ir::without_halves(ir::quotient(ir::without_halves(x), b.max_)));
    default: return ir::written(ir::extreme(operation == Operation::min ? ir::Op::min : ir::Op::max, x, y));
  }
}

Expr::Expr(const Extent& extent) : Expr(extent.is_static() ? Expr(extent.max()) : extent.formula()) {}

bool Extents::is_static() const { return std::ranges::all_of(*this, &Extent::is_static); }

Shape Extents::max() const {
  Shape shape;
  for (const Extent& extent : *this) shape.push_back(extent.max());
  return shape;
}

bool Extents::operator==(const Extents& other) const { return std::ranges::equal(*this, other, &Extent::is); }

}  // namespace weft
