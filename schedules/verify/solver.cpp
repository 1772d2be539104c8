#include "schedules/verify/solver.h"

#include <isl/constraint.h>
#include <isl/ctx.h>
#include <isl/local_space.h>
#include <isl/options.h>
#include <isl/point.h>
#include <isl/set.h>
#include <isl/space.h>
#include <isl/val.h>

#include <algorithm>
#include <cstdint>
#include <memory>

namespace weft::ir::proof {
namespace {

using Kind = Formula::Kind;

/// One question to isl. Once its operations run out every call passes a null on, which `sample` turns into `Undecided`.
class Question {
 public:
  /// The sets have a dimension for each unknown that `used` counts, the existential ones last.
  Question(const Unknowns& unknowns, const std::vector<int>& used, long operations)
      : context_(isl_ctx_alloc(), isl_ctx_free), unknowns_(unknowns), dimension_of_(unknowns.size(), -1) {
    isl_options_set_on_error(context_.get(), ISL_ON_ERROR_CONTINUE);
    isl_ctx_set_max_operations(context_.get(), operations);
    for (const bool existential : {false, true}) {
      universal_count_ = count_;
      for (std::size_t i = 0; i < unknowns.size(); ++i) {
        if (used[i] > 0 && unknowns[i].existential == existential) dimension_of_[i] = count_++;
      }
    }
  }

  /// The points at which some choice of the existential unknowns satisfies `f`, with all of its unknowns in range.
  isl_set* solutions(const Formula& f) const {
    const std::vector<int> uses = count_uses(f, unknowns_);
    std::vector<Formula> parts{f};
    for (int i = 0; i < uses.size(); ++i) {
      if (dimension_of_[i] < 0 || (uses[i] == 0 && unknowns_[i].existential)) continue;
      parts.push_back(inside(Affine::of_unknown(i), unknowns_[i].range));
    }
    return isl_set_project_out(to_set(all(std::move(parts))), isl_dim_set, universal_count_, count_ - universal_count_);
  }

  /// Consumes `set`.
  std::optional<Point> sample(isl_set* set) const {
    const std::unique_ptr<isl_point, decltype(&isl_point_free)> found{isl_set_sample_point(set), isl_point_free};
    if (!found || isl_ctx_last_error(context_.get()) != isl_error_none) throw Undecided{};
    if (isl_point_is_void(found.get()) == isl_bool_true) return std::nullopt;
    isl_ctx_set_max_operations(context_.get(), 0);
    Point point;
    for (std::size_t i = 0; i < unknowns_.size(); ++i) {
      const int dimension = dimension_of_[i];
      const bool chosen = dimension >= 0 && dimension < universal_count_;
      point.push_back(chosen ? from_isl(isl_point_get_coordinate_val(found.get(), isl_dim_set, dimension))
                             : unknowns_[i].range.min);
    }
    return point;
  }

 private:
  isl_space* space() const { return isl_space_set_alloc(context_.get(), 0, count_); }

  isl_val* to_isl(Wide value) const {
    const Wide size = value < 0 ? -value : value;
    const std::uint64_t chunks[] = {static_cast<std::uint64_t>(size), static_cast<std::uint64_t>(size >> 64)};
    isl_val* result = isl_val_int_from_chunks(context_.get(), 2, sizeof(std::uint64_t), chunks);
    return value < 0 ? isl_val_neg(result) : result;
  }

  static Wide from_isl(isl_val* value) {
    std::uint64_t chunks[2] = {};
    isl_val_get_abs_num_chunks(value, sizeof(std::uint64_t), chunks);
    const Wide result = ((Wide{chunks[1]} << 64) + chunks[0]) * isl_val_sgn(value);
    isl_val_free(value);
    return result;
  }

  isl_basic_set* with_atom(isl_basic_set* set, const Formula& f) const {
    isl_local_space* local = isl_local_space_from_space(space());
    isl_constraint* c =
        f.kind == Kind::zero ? isl_constraint_alloc_equality(local) : isl_constraint_alloc_inequality(local);
    c = isl_constraint_set_constant_val(c, to_isl(f.value.constant));
    for (auto [unknown, coefficient] : f.value.terms) {
      c = isl_constraint_set_coefficient_val(c, isl_dim_set, dimension_of_[unknown], to_isl(coefficient));
    }
    return isl_basic_set_add_constraint(set, c);
  }

  isl_set* to_set(const Formula& f) const {
    if (f.kind == Kind::any) {
      isl_set* result = isl_set_empty(space());
      for (const Formula& part : f.parts) result = isl_set_union(result, to_set(part));
      return result;
    }
    isl_basic_set* atoms = isl_basic_set_universe(space());
    if (f.is_atom()) atoms = with_atom(atoms, f);
    for (const Formula& part : f.parts) {
      if (part.is_atom()) atoms = with_atom(atoms, part);
    }
    isl_set* result = isl_set_from_basic_set(atoms);
    for (const Formula& part : f.parts) {
      if (!part.is_atom()) result = isl_set_intersect(result, to_set(part));
    }
    return result;
  }

  std::unique_ptr<isl_ctx, decltype(&isl_ctx_free)> context_;
  const Unknowns& unknowns_;
  std::vector<int> dimension_of_;
  int universal_count_ = 0;
  int count_ = 0;
};

Unknowns quantified(Unknowns unknowns, bool existential) {
  for (Unknown& unknown : unknowns) unknown.existential = existential;
  return unknowns;
}

std::optional<Point> sample(const Formula& f, const Unknowns& unknowns, long operations) {
  const Unknowns dimensions = quantified(unknowns, false);
  const Question question{dimensions, count_uses(f, unknowns), operations};
  return question.sample(question.solutions(f));
}

/// The facts that a chain of shared unknowns links to `goal`.
Formula related_facts(const Formula& facts, const Formula& goal, const Unknowns& unknowns) {
  if (facts.kind != Kind::all) return facts;
  std::vector<int> linked = count_uses(goal, unknowns);
  std::vector<std::vector<int>> uses;
  for (const Formula& fact : facts.parts) uses.push_back(count_uses(fact, unknowns));
  std::vector<bool> taken(uses.size());
  for (bool changed = true; changed;) {
    changed = false;
    for (std::size_t i = 0; i < uses.size(); ++i) {
      bool touches = false;
      for (std::size_t u = 0; u < linked.size(); ++u) touches |= linked[u] > 0 && uses[i][u] > 0;
      if (taken[i] || !touches) continue;
      taken[i] = changed = true;
      for (std::size_t u = 0; u < linked.size(); ++u) linked[u] += uses[i][u];
    }
  }
  std::vector<Formula> related;
  for (std::size_t i = 0; i < uses.size(); ++i) {
    if (taken[i]) related.push_back(facts.parts[i]);
  }
  return all(std::move(related));
}

}  // namespace

std::optional<Point> find_point(const Unknowns& unknowns, const Formula& facts, const Formula& goal, long operations) {
  if (goal.kind == Kind::any) {
    for (const Formula& part : goal.parts) {
      if (std::optional<Point> point = find_point(unknowns, facts, part, operations)) return point;
    }
    return std::nullopt;
  }
  const Formula whole = all({facts, goal});
  Unknowns narrowed = unknowns;
  if (!narrow(whole, narrowed)) return std::nullopt;

  // A proof needs only the core of the question. A counterexample needs all of it.
  Unknowns free = quantified(narrowed, true);
  const Formula core = eliminate(all({related_facts(facts, goal, unknowns), goal}), free);
  if (core.is_false() || (!core.is_true() && !sample(core, free, operations))) return std::nullopt;
  return sample(whole, narrowed, operations);
}

std::optional<Point> find_point_without_witness(const Unknowns& unknowns, const Formula& facts,
                                                const std::vector<Formula>& witnesses, long operations) {
  Unknowns narrowed = unknowns;
  if (!narrow(facts, narrowed)) return std::nullopt;
  std::vector<Formula> reduced;
  for (const Formula& witness : witnesses) reduced.push_back(eliminate(witness, narrowed));
  const Formula witnessed = any(reduced);

  const std::vector<int> uses = count_uses(witnessed, narrowed);
  bool has_choice = false;
  for (std::size_t i = 0; i < uses.size(); ++i) has_choice |= uses[i] > 0 && narrowed[i].existential;
  if (!has_choice) return find_point(narrowed, facts, negate(witnessed), operations);

  const Question question{narrowed, count_uses(all({facts, witnessed}), narrowed), operations};
  return question.sample(isl_set_subtract(question.solutions(facts), question.solutions(witnessed)));
}

}  // namespace weft::ir::proof
