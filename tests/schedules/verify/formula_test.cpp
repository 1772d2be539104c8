// The shortcuts that spare isl must agree with trying every point.

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>

#include "schedules/verify/solver.h"
#include "schedules/verify/verify.h"
#include "tests/support/random.h"

namespace weft::ir::proof {
namespace {

using testing::Random;

constexpr int unknown_count = 4;
constexpr int trials = 1500;

Affine random_sum(Random& random, int first_unknowns) {
  Affine sum{random.between(-6, 6)};
  for (int i = 0; i < first_unknowns; ++i)
    sum = sum + Affine::of_unknown(i) * random.one_of({0, 0, 0, 1, 1, -1, -1, 2, 3, -4});
  return sum;
}

Formula random_atom(Random& random, int first_unknowns) {
  const Affine sum = random_sum(random, first_unknowns);
  return random.percent(40) ? equals(sum, 0) : at_most(sum, 3);
}

Formula random_formula(Random& random, int first_unknowns) {
  std::vector<Formula> parts;
  for (int i = random.between(1, 3); i > 0; --i) {
    parts.push_back(random_atom(random, first_unknowns));
    if (random.percent(20)) parts.back() = any({parts.back(), random_atom(random, first_unknowns)});
  }
  return all(parts);
}

Unknowns random_unknowns(Random& random, int first_existential) {
  Unknowns unknowns;
  for (int i = 0; i < unknown_count; ++i) {
    const int low = random.one_of({0, 0, -1});
    unknowns.push_back({{low, low + random.between(1, 3)}, i >= first_existential});
  }
  return unknowns;
}

bool holds(const Formula& f, const Point& point) {
  if (f.is_atom()) return f.kind == Formula::Kind::zero ? value_at(f.value, point) == 0 : value_at(f.value, point) >= 0;
  const auto part_holds = [&](const Formula& part) { return holds(part, point); };
  return f.kind == Formula::Kind::all ? std::ranges::all_of(f.parts, part_holds)
                                      : std::ranges::any_of(f.parts, part_holds);
}

/// Whether `test` passes for some values of the unknowns from `first` up to `last`.
bool exists(const Unknowns& unknowns, Point point, int first, int last, const std::function<bool(const Point&)>& test) {
  if (first == last) return test(point);
  for (point[first] = unknowns[first].range.min; point[first] <= unknowns[first].range.max; ++point[first]) {
    if (exists(unknowns, point, first + 1, last, test)) return true;
  }
  return false;
}

TEST(Formula, FindsAPointExactlyWhenThereIsOne) {
  for (int seed = 0; seed < trials; ++seed) {
    Random random(seed);
    const Unknowns unknowns = random_unknowns(random, unknown_count);
    const Formula facts = random_formula(random, unknown_count);
    const Formula goal = negate(random_formula(random, unknown_count));
    const auto satisfies = [&](const Point& p) { return holds(facts, p) && holds(goal, p); };
    const std::optional<Point> point = find_point(unknowns, facts, goal, default_proof_operations);
    ASSERT_EQ(point.has_value(), exists(unknowns, Point(unknown_count), 0, unknown_count, satisfies)) << seed;
    ASSERT_TRUE(!point || satisfies(*point)) << seed;
  }
}

TEST(Formula, FindsAPointWithoutAWitnessExactlyWhenThereIsOne) {
  constexpr int universal = 2;
  for (int seed = 0; seed < trials; ++seed) {
    Random random(seed);
    const Unknowns unknowns = random_unknowns(random, universal);
    const Formula facts = random_formula(random, universal);
    const Formula witness = random_formula(random, unknown_count);
    const auto lacks_witness = [&](const Point& p) {
      return holds(facts, p) &&
             !exists(unknowns, p, universal, unknown_count, [&](const Point& q) { return holds(witness, q); });
    };
    const std::optional<Point> point = find_point_without_witness(unknowns, facts, {witness}, default_proof_operations);
    ASSERT_EQ(point.has_value(), exists(unknowns, Point(unknown_count), 0, universal, lacks_witness)) << seed;
    ASSERT_TRUE(!point || lacks_witness(*point)) << seed;
  }
}

TEST(Formula, ClaimsToDetermineOnlyWhatIsDetermined) {
  int claims = 0;
  for (int seed = 0; seed < trials; ++seed) {
    Random random(seed);
    const Unknowns unknowns = random_unknowns(random, unknown_count);
    const Formula facts = random_formula(random, unknown_count);
    const Affine given = random_sum(random, unknown_count);
    if (!determines(facts, unknowns, {given}, {Affine::of_unknown(0)})) continue;
    ++claims;
    const auto has_rival = [&](const Point& p) {
      return holds(facts, p) && exists(unknowns, p, 0, unknown_count, [&](const Point& q) {
               return p[0] != q[0] && value_at(given, p) == value_at(given, q) && holds(facts, q);
             });
    };
    ASSERT_FALSE(exists(unknowns, Point(unknown_count), 0, unknown_count, has_rival)) << seed;
  }
  EXPECT_GT(claims, trials / 10);
}

}  // namespace
}  // namespace weft::ir::proof
