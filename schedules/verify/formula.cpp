#include "schedules/verify/formula.h"

#include <algorithm>
#include <optional>

namespace weft::ir::proof {
namespace {

using Kind = Formula::Kind;

Wide magnitude(Wide a) { return a < 0 ? -a : a; }

Wide common_divisor(const std::vector<Affine::Term>& terms) {
  Wide divisor = 0;
  for (auto [unknown, coefficient] : terms) {
    for (Wide rest = magnitude(coefficient); rest != 0;) divisor = std::exchange(rest, divisor % rest);
  }
  return divisor;
}

Formula truth(bool value) { return {.kind = value ? Kind::all : Kind::any}; }

Formula atom(Kind kind, Affine value) {
  if (value.is_constant()) return truth(kind == Kind::zero ? value.constant == 0 : value.constant >= 0);
  const Wide divisor = common_divisor(value.terms);
  if (kind == Kind::zero && value.constant % divisor != 0) return truth(false);
  for (auto& term : value.terms) term.second /= divisor;
  value.constant = divide_down(value.constant, divisor);
  return {.kind = kind, .value = std::move(value)};
}

Formula connect(Kind kind, std::vector<Formula> parts) {
  Formula result{.kind = kind};
  for (Formula& part : parts) {
    if (part.kind == kind) {
      for (Formula& inner : part.parts) result.parts.push_back(std::move(inner));
    } else if (!part.is_atom() && part.parts.empty()) {
      return part;
    } else {
      result.parts.push_back(std::move(part));
    }
  }
  if (result.parts.size() == 1) return std::move(result.parts[0]);
  return result;
}

template <typename F>
Formula map_atoms(const Formula& f, const F& change) {
  if (f.is_atom()) return change(f);
  std::vector<Formula> parts;
  for (const Formula& part : f.parts) parts.push_back(map_atoms(part, change));
  return connect(f.kind, std::move(parts));
}

std::vector<const Formula*> certain_atoms(const Formula& f) {
  if (f.is_atom()) return {&f};
  std::vector<const Formula*> atoms;
  if (f.kind == Kind::all) {
    for (const Formula& part : f.parts) {
      if (part.is_atom()) atoms.push_back(&part);
    }
  }
  return atoms;
}

void add_uses(const Formula& f, std::vector<int>& uses) {
  for (const auto& term : f.value.terms) ++uses[term.first];
  for (const Formula& part : f.parts) add_uses(part, uses);
}

/// Whether a >= 0 and b >= 0 bound the same sum from both sides, and leave no room.
bool contradict(const Affine& a, const Affine& b) {
  const auto opposite = [](const Affine::Term& s, const Affine::Term& t) {
    return s.first == t.first && s.second == -t.second;
  };
  return a.constant + b.constant < 0 && std::ranges::equal(a.terms, b.terms, opposite);
}

bool narrow_ranges(const Formula& facts, Unknowns& unknowns, bool only_existential) {
  if (facts.is_false()) return false;
  const std::vector<const Formula*> atoms = certain_atoms(facts);
  // Chains of splits are short. The cap ends the slow crawl of two bounds that push each other.
  constexpr int max_rounds = 12;
  bool changed = true;
  for (int round = 0; changed && round < max_rounds; ++round) {
    changed = false;
    for (const Formula* fact : atoms) {
      for (const int sign : {1, -1}) {
        if (sign < 0 && fact->kind != Kind::zero) continue;
        const Interval range = range_of(fact->value, unknowns);
        const Wide slack = sign > 0 ? range.max : -range.min;
        if (slack < 0) return false;
        for (auto [unknown, coefficient] : fact->value.terms) {
          Interval& own = unknowns[unknown].range;
          if (only_existential && !unknowns[unknown].existential) continue;
          if (own.span() * magnitude(coefficient) <= slack) continue;
          const Wide room = slack / magnitude(coefficient);
          own = coefficient * sign > 0 ? Interval{own.max - room, own.max} : Interval{own.min, own.min + room};
          changed = true;
        }
      }
    }
  }
  for (std::size_t i = 0; i < atoms.size(); ++i) {
    for (std::size_t j = 0; j < i; ++j) {
      if (contradict(atoms[i]->value, atoms[j]->value)) return false;
    }
  }
  return true;
}

/// Folds the unknowns that have one value, and the atoms that the ranges decide.
Formula fold(const Formula& f, const Unknowns& unknowns) {
  return map_atoms(f, [&](const Formula& fact) {
    const Interval range = range_of(fact.value, unknowns);
    if (range.max < 0 || (fact.kind == Kind::zero && range.min > 0)) return truth(false);
    if (fact.kind == Kind::nonnegative && range.min >= 0) return truth(true);
    Affine value{fact.value.constant};
    for (auto [unknown, coefficient] : fact.value.terms) {
      const Interval& own = unknowns[unknown].range;
      if (own.span() == 0) {
        value.constant += coefficient * own.min;
      } else {
        value.terms.emplace_back(unknown, coefficient);
      }
    }
    return atom(fact.kind, std::move(value));
  });
}

void sort_by_magnitude(std::vector<Affine::Term>& terms) {
  std::ranges::sort(terms, {}, [](const Affine::Term& term) { return magnitude(term.second); });
}

/// `fact` without the existential unknowns that occur nowhere else, as far as their sum takes every value in its range.
std::optional<Formula> without_free_digits(const Formula& fact, const std::vector<int>& uses,
                                           const Unknowns& unknowns) {
  std::vector<Affine::Term> candidates = fact.value.terms;
  std::erase_if(candidates,
                [&](const auto& term) { return uses[term.first] > 1 || !unknowns[term.first].existential; });
  sort_by_magnitude(candidates);
  Affine digits;
  for (auto [unknown, coefficient] : candidates) {
    if (fact.kind == Kind::zero && magnitude(coefficient) > range_of(digits, unknowns).span() + 1) break;
    digits = digits + Affine::of_unknown(unknown) * coefficient;
  }
  if (digits.is_constant()) return std::nullopt;
  const Affine rest = digits - fact.value;
  const Interval range = range_of(digits, unknowns);
  return fact.kind == Kind::zero ? inside(rest, range) : at_most(rest, range.max);
}

/// `f` with the only existential unknown of its equation `fact` substituted away.
std::optional<Formula> solve_for_existential(const Formula& f, const Formula& fact, const Unknowns& unknowns) {
  const auto is_existential = [&](const Affine::Term& term) { return unknowns[term.first].existential; };
  if (fact.kind != Kind::zero || std::ranges::count_if(fact.value.terms, is_existential) != 1) return std::nullopt;
  const Affine::Term solved = *std::ranges::find_if(fact.value.terms, is_existential);
  if (magnitude(solved.second) != 1) return std::nullopt;
  const Affine change = fact.value * -solved.second;
  const Formula substituted = map_atoms(f, [&](const Formula& other) {
    const auto term = std::ranges::find(other.value.terms, solved.first, &Affine::Term::first);
    return term == other.value.terms.end() ? other : atom(other.kind, other.value + change * term->second);
  });
  return all({substituted, inside(Affine::of_unknown(solved.first) + change, unknowns[solved.first].range)});
}

/// One step of `eliminate`. Going in order undoes the outermost bind first, whose digits nothing else holds.
std::optional<Formula> eliminate_first(const Formula& f, const Unknowns& unknowns) {
  const std::vector<int> uses = count_uses(f, unknowns);
  for (const Formula* fact : certain_atoms(f)) {
    if (std::optional<Formula> shorter = without_free_digits(*fact, uses, unknowns)) {
      return map_atoms(f, [&](const Formula& other) { return &other == fact ? *shorter : other; });
    }
    if (std::optional<Formula> solved = solve_for_existential(f, *fact, unknowns)) return solved;
  }
  return std::nullopt;
}

/// Given that `sum` is equal in two solutions, an unknown that must be equal too: a first or a last digit.
std::optional<int> determined_digit(const Affine& sum, const Unknowns& unknowns) {
  std::vector<Affine::Term> open = sum.terms;
  std::erase_if(open, [&](const auto& term) { return unknowns[term.first].range.span() == 0; });
  if (open.empty()) return std::nullopt;
  sort_by_magnitude(open);
  const auto reach = [&](const Affine::Term& t) { return magnitude(t.second) * unknowns[t.first].range.span(); };
  Wide lower_reach = 0;
  for (std::size_t i = 0; i + 1 < open.size(); ++i) lower_reach += reach(open[i]);
  if (lower_reach < magnitude(open.back().second)) return open.back().first;
  if (reach(open[0]) < common_divisor({open.begin() + 1, open.end()})) return open[0].first;
  return std::nullopt;
}

}  // namespace

Affine Affine::of_unknown(int unknown) {
  Affine result;
  result.terms.emplace_back(unknown, 1);
  return result;
}

Affine operator+(const Affine& a, const Affine& b) {
  Affine result{a.constant + b.constant};
  result.terms.reserve(a.terms.size() + b.terms.size());
  auto s = a.terms.begin();
  for (auto [unknown, coefficient] : b.terms) {
    while (s != a.terms.end() && s->first < unknown) result.terms.push_back(*s++);
    if (s != a.terms.end() && s->first == unknown) coefficient += (s++)->second;
    if (coefficient != 0) result.terms.emplace_back(unknown, coefficient);
  }
  result.terms.insert(result.terms.end(), s, a.terms.end());
  return result;
}

Affine operator-(const Affine& a, const Affine& b) { return a + b * -1; }

Affine operator*(const Affine& a, Wide factor) {
  if (factor == 0) return {};
  Affine result = a;
  for (auto& term : result.terms) term.second *= factor;
  result.constant *= factor;
  return result;
}

Wide divide_down(Wide a, Wide b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }

Formula at_most(const Affine& a, const Affine& b) { return atom(Kind::nonnegative, b - a); }
Formula equals(const Affine& a, const Affine& b) { return atom(Kind::zero, a - b); }
Formula inside(const Affine& a, const Interval& range) { return all({at_most(range.min, a), at_most(a, range.max)}); }
Formula all(std::vector<Formula> parts) { return connect(Kind::all, std::move(parts)); }
Formula any(std::vector<Formula> parts) { return connect(Kind::any, std::move(parts)); }

Formula negate(const Formula& f) {
  if (f.kind == Kind::nonnegative) return at_most(f.value, -1);
  if (f.kind == Kind::zero) return any({at_most(f.value, -1), at_most(1, f.value)});
  std::vector<Formula> parts;
  for (const Formula& part : f.parts) parts.push_back(negate(part));
  return connect(f.kind == Kind::all ? Kind::any : Kind::all, std::move(parts));
}

Interval range_of(const Affine& a, const Unknowns& unknowns) {
  Interval result{a.constant, a.constant};
  for (auto [unknown, coefficient] : a.terms) {
    const Interval& own = unknowns[unknown].range;
    result.min += coefficient * (coefficient > 0 ? own.min : own.max);
    result.max += coefficient * (coefficient > 0 ? own.max : own.min);
  }
  return result;
}

Wide value_at(const Affine& a, const Point& point) {
  Wide result = a.constant;
  for (auto [unknown, coefficient] : a.terms) result += coefficient * point[unknown];
  return result;
}

std::vector<int> count_uses(const Formula& f, const Unknowns& unknowns) {
  std::vector<int> uses(unknowns.size());
  add_uses(f, uses);
  return uses;
}

bool narrow(const Formula& facts, Unknowns& unknowns) { return narrow_ranges(facts, unknowns, false); }

Formula eliminate(const Formula& f, Unknowns& unknowns) {
  Formula result = f;
  while (true) {
    if (!narrow_ranges(result, unknowns, true)) return truth(false);
    result = fold(result, unknowns);
    std::optional<Formula> next = eliminate_first(result, unknowns);
    if (!next) return result;
    result = std::move(*next);
  }
}

bool determines(const Formula& facts, Unknowns unknowns, const std::vector<Affine>& given,
                const std::vector<Affine>& wanted) {
  if (!narrow(facts, unknowns)) return true;
  std::vector<Affine> equal_sums = given;
  for (const Formula* fact : certain_atoms(facts)) {
    if (fact->kind == Kind::zero) equal_sums.push_back(fact->value);
  }
  // From here on, the span of an unknown bounds its difference between the two solutions.
  for (bool changed = true; changed;) {
    changed = false;
    for (const Affine& sum : equal_sums) {
      while (const std::optional<int> digit = determined_digit(sum, unknowns)) {
        unknowns[*digit].range = {};
        changed = true;
      }
    }
  }
  return std::ranges::all_of(wanted, [&](const Affine& a) { return range_of(a, unknowns).span() == 0; });
}

}  // namespace weft::ir::proof
