#pragma once

// From the loop IR's expressions to linear formulas.

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <unordered_map>

#include "schedules/verify/accesses.h"
#include "schedules/verify/formula.h"

namespace weft::ir::proof {

/// The unknowns of one proof. Whatever is not linear gets an unknown of its own, the same one each time it is met.
class Problem {
 public:
  const Unknowns& unknowns() const { return unknowns_; }
  Interval range(const Affine& a) const { return range_of(a, unknowns_); }
  /// What defines the unknowns that are not existential.
  Formula definitions() const { return all(definitions_[0]); }
  /// What defines the existential unknowns that were made since the last call.
  Formula take_existential_definitions() { return all(std::exchange(definitions_[1], {})); }

  /// Adds a fact that holds whenever the kernel runs.
  void assume(Formula fact) { definitions_[0].push_back(std::move(fact)); }

  Affine fresh(const Interval& range, bool existential = false);
  /// The mixed-radix digits of `number`. The first takes whatever is left, so it has no radix.
  std::vector<Affine> digits(const Affine& number, const std::vector<Wide>& radices);
  /// `condition ? a : b`, which is known to lie in `range`.
  Affine choice(const Formula& condition, const Affine& a, const Affine& b, const Interval& range);

  /// An operation, what it is applied to, and the one instance that its value is good for, if only one.
  using Application = std::tuple<Op, Type, const void*, std::vector<Affine>, const void*>;
  /// A value of which nothing is known but its range, and that equal applications are equal.
  Affine opaque(const Application& application, const Interval& range);

  /// Whether `a` depends on params and lengths alone.
  bool is_uniform(const Affine& a) const;
  /// Says that `conclusion`, which bounds the unknown `subject`, holds wherever `premise` does.
  void add_lemma(const Affine& subject, Formula premise, Formula conclusion);
  /// Says that the unknown `product` is `a * length`, where `length` is uniform. `sizes` are what `a` may be below.
  void relate_product(const Affine& product, const Affine& a, const Affine& length, const std::vector<Affine>& sizes);
  struct Division {
    bool is_quotient;
    Affine result;
    Affine number;
    Affine length;
  };
  /// Likewise. `sizes` are what a quotient may be below.
  void relate_division(const Division& division, const std::vector<Affine>& sizes);

  /// Whether an index is multiplied or divided by a length. A counterexample may then be a false one.
  bool has_products() const { return has_products_; }

  /// As those of solver.h, given the definitions and the lemmas too.
  std::optional<Point> find(const Formula& facts, const Formula& goal, long operations) const;
  std::optional<Point> find_without_witness(const Formula& facts, const std::vector<Formula>& witnesses,
                                            long operations) const;

 private:
  struct Lemma {
    int subject;
    Formula premise;
    Formula conclusion;
  };
  class Refiner;
  using Search = std::function<std::optional<Point>(const Formula& facts)>;

  std::optional<Point> refine(const Formula& facts, const Formula& goal, const Search& search, long operations) const;
  bool is_existential(const Affine& a) const;
  void mark_uniform(const Affine& a);
  /// With each product as a sum of monomials, so that equal products are equal sums.
  Affine expanded(const Affine& a) const;
  /// Nothing if the numbers are too large.
  std::optional<Affine> monomial(std::vector<int> factors);
  std::optional<Affine> polynomial(const Affine& first, const Affine& second);

  Unknowns unknowns_;
  std::vector<Formula> definitions_[2];  // of the universal and the existential unknowns
  std::map<std::pair<Affine, std::vector<Wide>>, std::vector<Affine>> digits_;
  std::map<std::vector<Affine>, Affine> choices_;
  std::map<Application, Affine> opaque_;
  std::set<int> uniform_;
  std::vector<Lemma> lemmas_;
  std::map<std::vector<int>, Affine> monomials_;
  std::map<int, std::vector<int>> factors_;  // of each monomial
  std::map<int, Affine> polynomials_;        // of each product
  std::vector<Division> divisions_;
  bool has_products_ = false;
};

Interval product_range(const Interval& a, const Interval& b);

/// One visit to an access: by one thread of one group, in one iteration of each loop.
class Instance {
 public:
  /// The loops of an `existential` instance are the proof's to choose, except those that are pinned.
  Instance(Problem& problem, const Kernel& kernel, const Access& access, bool existential = false)
      : problem_(problem), kernel_(kernel), access_(access), existential_(existential) {}

  /// From here on, knows of the digits of a bind by lengths only when they are within those. That is enough for most
  /// proofs, which are far quicker without the quotients. A counterexample may then be a false one.
  void forget_quotients() { forgets_quotients_ = true; }
  /// Likewise, knows only the range of what is loaded, and nothing of a comparison with it. That is enough for an index
  /// that is clamped, however long the search that found it.
  void forget_data() { forgets_data_ = true; }

  /// Gives a launch or loop variable its value, unless it has one. Returns whether it did.
  bool pin(const Axis& var, const Affine& value) { return values_.emplace(var.node().get(), value).second; }
  void share(const std::vector<Axis>& vars, Instance& other);

  Affine value(const Expr& e);
  std::vector<Affine> values(const std::vector<Expr>& exprs);
  Affine length(const Extent& extent) { return extent.is_static() ? extent.max() : value(extent.formula()); }
  /// The number that a bind cuts into digits.
  Affine number_of(const StmtNode& bind);
  std::vector<Affine> indices() { return values(access_.indices); }
  /// Holds where the lengths of loops, the guards and the selects around the access let it happen. The guards that are
  /// also around `reached`, a site that the same thread is known to visit in the same iteration, are taken as met.
  Formula happens(const Site* reached = nullptr);
  /// Whether some value so far is known only by its range, for a reason other than that it was loaded.
  bool approximated() const { return approximated_; }

  /// "y = 3, x = 0". `point` must come from a search that began after `values(exprs)`.
  std::string describe(const std::vector<Expr>& exprs, const Point& point);

 private:
  Affine variable(const Var& var);
  void bind(const StmtNode& stmt);
  void bind_loosely(const StmtNode& stmt, const Affine& number);
  Formula condition(const Expr& e);
  Affine compute(const Expr& e);
  Affine multiply(const Expr& e, const Affine& a, const Affine& b);
  std::vector<Affine> sizes_near(const Expr& e, const Expr& radix);
  Affine divide(const Expr& e, const Affine& a, const Affine& b);
  Affine extreme(Op op, const Affine& a, const Affine& b);
  Affine wrap(const Affine& a, Type type);
  Affine opaque(const Expr& e, const Interval& range);

  Problem& problem_;
  const Kernel& kernel_;
  const Access& access_;
  bool existential_;
  bool approximated_ = false;
  bool forgets_quotients_ = false;
  bool forgets_data_ = false;
  std::optional<Extent> top_digit_;  // the length of the first variable of the bind that is being evaluated
  std::unordered_map<const void*, Affine> values_;  // of variables and expression nodes
  std::vector<Expr> kept_;                          // so that no address in `values_` is used again
};

/// "image(0, 113, 4)".
std::string element_text(const std::string& name, const std::vector<Affine>& indices, const Point& point);
/// The variables that `exprs` use, each once.
std::vector<Expr> variables_in(const std::vector<Expr>& exprs);
/// Holds where `element` is in the window.
Formula in_window(Instance& instance, const Update& update, const std::vector<Affine>& element);
/// Whether a bind's radices are known only at run time.
bool divides_by_lengths(const StmtNode& stmt);
/// Holds where each index is within its extent.
Formula within_shape(const std::vector<Affine>& indices, const Shape& shape);

}  // namespace weft::ir::proof
