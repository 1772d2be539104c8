// Products and quotients by lengths. They are not linear, so each is an unknown, and what relates it to others is a
// lemma. A lemma is used only once a counterexample breaks it, and its premise is proved: so no proof splits into
// cases.

#include <algorithm>

#include "schedules/verify/instance.h"
#include "schedules/verify/solver.h"

namespace weft::ir::proof {
namespace {

/// Two values within this have a product that fits in a `Wide`.
constexpr Interval moderate{-(Wide{1} << 62), Wide{1} << 62};

bool holds_at(const Formula& f, const Point& point) {
  const auto holds = [&](const Formula& part) { return holds_at(part, point); };
  switch (f.kind) {
    case Formula::Kind::all: return std::ranges::all_of(f.parts, holds);
    case Formula::Kind::any: return std::ranges::any_of(f.parts, holds);
    case Formula::Kind::zero: return value_at(f.value, point) == 0;
    default: return value_at(f.value, point) >= 0;
  }
}

}  // namespace

Interval product_range(const Interval& a, const Interval& b) {
  const auto [low, high] = std::minmax({a.min * b.min, a.min * b.max, a.max * b.min, a.max * b.max});
  return {low, high};
}

bool Problem::is_uniform(const Affine& a) const {
  return std::ranges::all_of(a.terms, [&](const Affine::Term& term) { return uniform_.contains(term.first); });
}

void Problem::mark_uniform(const Affine& a) {
  for (const Affine::Term& term : a.terms) uniform_.insert(term.first);
}

void Problem::add_lemma(const Affine& subject, Formula premise, Formula conclusion) {
  if (subject.is_constant() || premise.is_false() || conclusion.is_true()) return;
  lemmas_.push_back({subject.terms[0].first, std::move(premise), std::move(conclusion)});
}

Affine Problem::expanded(const Affine& a) const {
  Affine result = a.constant;
  for (const auto& [unknown, coefficient] : a.terms) {
    const auto found = polynomials_.find(unknown);
    result = result + (found == polynomials_.end() ? Affine::of_unknown(unknown) : found->second) * coefficient;
  }
  return result;
}

std::optional<Affine> Problem::monomial(std::vector<int> factors) {
  if (factors.size() == 1) return Affine::of_unknown(factors[0]);
  std::ranges::sort(factors);
  if (const auto known = monomials_.find(factors); known != monomials_.end()) return known->second;
  std::vector<std::pair<Affine, Affine>> cuts;  // each factor, and the product of the others
  for (std::size_t i = 0; i < factors.size(); ++i) {
    std::vector<int> others = factors;
    others.erase(others.begin() + static_cast<int>(i));
    const std::optional<Affine> rest = monomial(others);
    if (!rest) return std::nullopt;
    cuts.emplace_back(Affine::of_unknown(factors[i]), *rest);
  }
  if (!range(cuts[0].first).within(moderate) || !range(cuts[0].second).within(moderate)) return std::nullopt;
  const Interval whole = product_range(range(cuts[0].first), range(cuts[0].second));
  if (!whole.within(moderate)) return std::nullopt;
  const Affine result = monomials_[factors] = fresh(whole);
  if (result.is_constant()) return result;
  factors_[result.terms[0].first] = factors;
  if (!is_uniform(cuts[0].first) || !is_uniform(cuts[0].second)) return result;
  mark_uniform(result);
  // The distances of two factors from the ends of their ranges have products that are not negative. So a product of
  // lengths that is not zero has no factor that is.
  for (const auto& [x, y] : cuts) {
    const auto [p, q] = std::pair{range(x), range(y)};
    const auto plane = [&](Wide a, Wide b) { return x * b + y * a - a * b; };
    for (const Affine& below : {plane(p.min, q.min), plane(p.max, q.max)})
      add_lemma(result, {}, at_most(below, result));
    for (const Affine& above : {plane(p.min, q.max), plane(p.max, q.min)})
      add_lemma(result, {}, at_most(result, above));
    if (cuts.size() == 2) break;
  }
  return result;
}

std::optional<Affine> Problem::polynomial(const Affine& first, const Affine& second) {
  const auto [a, b] = std::pair{expanded(first), expanded(second)};
  if (!range(a).within(moderate) || !range(b).within(moderate) || !product_range(range(a), range(b)).within(moderate))
    return std::nullopt;
  Affine result = a * b.constant + (b - b.constant) * a.constant;
  for (const auto& [x, x_scale] : a.terms) {
    for (const auto& [y, y_scale] : b.terms) {
      std::vector<int> factors;
      for (const int unknown : {x, y}) {
        const std::vector<int> own = factors_.contains(unknown) ? factors_.at(unknown) : std::vector{unknown};
        factors.insert(factors.end(), own.begin(), own.end());
      }
      const std::optional<Affine> product = monomial(std::move(factors));
      if (!product) return std::nullopt;
      result = result + *product * (x_scale * y_scale);
    }
  }
  return result;
}

void Problem::relate_product(const Affine& product, const Affine& a, const Affine& length,
                             const std::vector<Affine>& sizes) {
  if (product.is_constant() || polynomials_.contains(product.terms[0].first)) return;
  const std::optional<Affine> whole = polynomial(a, length);
  if (!whole) return;
  polynomials_[product.terms[0].first] = *whole;
  definitions_[0].push_back(equals(product, *whole));
  if (is_uniform(a)) mark_uniform(product);
  add_lemma(product, all({at_most(0, a), at_most(0, length)}), at_most(0, product));
  add_lemma(product, all({at_most(1, a), at_most(0, length)}), at_most(length, product));
  add_lemma(product, all({at_most(0, a), at_most(1, length)}), at_most(a, product));
  if (is_uniform(a)) return;
  has_products_ = true;
  std::vector<Affine> bounds = sizes;
  bounds.emplace_back(range(a).max + 1);
  for (const Affine& size : bounds) {
    if (const std::optional<Affine> most = polynomial(size - 1, length))
      add_lemma(product, all({at_most(a + 1, size), at_most(0, length)}), at_most(product, *most));
  }
}

void Problem::relate_division(const Division& division, const std::vector<Affine>& sizes) {
  const auto& [is_quotient, result, number, length] = division;
  if (result.is_constant()) return;
  if (std::ranges::count(divisions_, result, &Division::result) == 0) {
    for (const Division& other : divisions_) {
      if (other.is_quotient != is_quotient || expanded(other.length) != expanded(length)) continue;
      add_lemma(result, equals(number, other.number), equals(result, other.result));
      // The two remainders of a mirrored border.
      const Affine sum = number + other.number;
      if (!is_quotient && (sum == Affine(0) || sum == Affine(-1)))
        add_lemma(result, at_most(0, length + sum), at_most(result + other.result, length + sum));
    }
    divisions_.push_back(division);
    has_products_ = true;
    if (is_uniform(number)) mark_uniform(result);
    add_lemma(result, all({at_most(0, length), is_quotient ? at_most(0, number) : Formula{}}), at_most(0, result));
    if (!is_quotient) add_lemma(result, at_most(1, length), at_most(result + 1, length));
  }
  for (std::size_t i = 0; is_quotient && i < sizes.size(); ++i) {
    const std::optional<Affine> end = polynomial(sizes[i], length);
    if (!end) continue;
    // The bounds of its monomials do not show this of a length such as n - n / 2 - 1.
    if (length.terms.size() > 1) add_lemma(result, all({at_most(1, *end), at_most(0, sizes[i])}), at_most(1, length));
    add_lemma(result, all({at_most(1, length), at_most(number + 1, *end)}), at_most(result + 1, sizes[i]));
  }
}

/// The facts of one question, and the conclusions that have been proved from them so far.
class Problem::Refiner {
 public:
  Refiner(const Problem& problem, const Formula& facts, long operations)
      : problem_(problem),
        facts_(all({problem.definitions(), facts})),
        tried_(problem.lemmas_.size()),
        operations_(operations) {}

  /// Leaves out the lemmas about products of lengths alone. Returns whether there are any.
  bool skip_uniform_lemmas() {
    for (std::size_t i = 0; i < tried_.size(); ++i) tried_[i] = problem_.uniform_.contains(problem_.lemmas_[i].subject);
    return std::ranges::find(tried_, true) != tried_.end();
  }

  /// Each lemma is tried once, so the proof of a premise may use any but those that wait for it.
  std::optional<Point> find(const Formula& goal, const Search& search) {
    while (true) {
      const std::size_t before = proved_;
      std::optional<Point> point = search(facts_);
      if (!point || tried_.empty()) return point;
      const std::vector<int> uses = count_uses(all({facts_, goal}), problem_.unknowns_);
      // The search gave no thought to a monomial that only lemmas have.
      for (const auto& [monomial, factors] : problem_.factors_) {
        if (uses[monomial] > 0) continue;
        (*point)[monomial] = 1;
        for (const int factor : factors) (*point)[monomial] *= (*point)[factor];
      }
      std::set<int> improved;
      for (std::size_t i = 0; i < tried_.size(); ++i) {
        const auto& [subject, premise, conclusion] = problem_.lemmas_[i];
        if (tried_[i] || uses[subject] == 0 || holds_at(conclusion, *point) || !holds_at(premise, *point)) continue;
        if (!premise.is_true() && improved.contains(subject)) continue;
        tried_[i] = true;
        if (!follows(premise)) continue;
        facts_ = all({facts_, conclusion});
        improved.insert(subject);
        ++proved_;
      }
      if (proved_ == before) return point;
    }
  }

 private:
  bool follows(const Formula& premise) {
    if (premise.is_true()) return true;
    const Formula goal = negate(premise);
    try {
      return !find(goal,
                   [&](const Formula& facts) { return find_point(problem_.unknowns_, facts, goal, operations_); });
    } catch (const Undecided&) {
      return false;
    }
  }

  const Problem& problem_;
  Formula facts_;
  std::vector<bool> tried_;
  std::size_t proved_ = 0;
  long operations_;
};

std::optional<Point> Problem::refine(const Formula& facts, const Formula& goal, const Search& search,
                                     long operations) const {
  // Few proofs need the lemmas about products of lengths, and each makes the later searches slower.
  try {
    Refiner quick(*this, facts, operations);
    if (quick.skip_uniform_lemmas() && !quick.find(goal, search)) return std::nullopt;
  } catch (const Undecided&) {
    // The lemmas may decide it.
  }
  return Refiner(*this, facts, operations).find(goal, search);
}

std::optional<Point> Problem::find(const Formula& facts, const Formula& goal, long operations) const {
  const auto search = [&](const Formula& known) { return find_point(unknowns_, known, goal, operations); };
  return refine(facts, goal, search, operations);
}

std::optional<Point> Problem::find_without_witness(const Formula& facts, const std::vector<Formula>& witnesses,
                                                   long operations) const {
  const auto search = [&](const Formula& known) {
    return find_point_without_witness(unknowns_, known, witnesses, operations);
  };
  return refine(facts, lemmas_.empty() ? Formula{} : any(witnesses), search, operations);
}

}  // namespace weft::ir::proof
