// Run-time extents, computed lengths and state: their algebra, what they evaluate to, and what a mistake reports.

#include <random>

#include "dsl/evaluate.h"
#include "dsl/lengths.h"
#include "dsl/ops/support.h"
#include "dsl/print.h"
#include "dsl/update.h"
#include "tests/support/refusal.h"

namespace weft {
namespace {

using ::testing::ElementsAre;

#define EXPECT_SAYS(action, code, ...) \
  EXPECT_TRUE(testing::says(testing::refusal([&] { action; }), code, {__VA_ARGS__}))

Pipeline reread(const Pipeline& pipeline) { return pipelines_from_json(to_json({pipeline}))[0]; }
Buffer floats(const std::vector<double>& values) { return {f32, {std::ssize(values)}, values}; }
std::pair<std::int64_t, std::int64_t> ends(const Extent& e) { return {e.min(), e.max()}; }

TEST(Extent, HasOneFormForEqualLengths) {
  const Extent batch{"batch", 1, 8}, seq{"seq", 0, 256}, h{"h", 3, 100}, w{"w", 3, 50};
  EXPECT_TRUE((batch * seq * 384 / 12).is(32 * seq * batch));
  EXPECT_TRUE((batch * (seq + 1) / (seq + 1)).is(batch));
  EXPECT_TRUE((h + seq - h).is(seq));
  EXPECT_TRUE(min(seq, 512).is(seq));
  EXPECT_TRUE(min(seq, h).is(min(h, seq)));
  EXPECT_TRUE((((h - 1) / 2 + 1 + 1) / 2).is((h + 3) / 4));
  EXPECT_TRUE(max(max(seq - 2, 0) - 2, 0).is(max(seq - 4, 0)));
  EXPECT_FALSE(seq.is(Extent("seq", 0, 256)));
  EXPECT_EQ(ends((h - 2) * (w - 2)), std::pair(1L, 98L * 48));
  EXPECT_EQ(ends(h % 8), std::pair(0L, 7L));
  EXPECT_EQ(ends(seq - min(seq, 10)), std::pair(0L, 246L));
  EXPECT_EQ(to_string(seq * 2 - 1), "seq * 2 - 1");
  EXPECT_SAYS(seq / batch, "bad-shape", "seq", "batch");
}

TEST(Extent, SeesThroughTheWaysThatExportersPadAndRoundUp) {
  const Extent h{"h", 1, 100}, w{"w", 1, 50};
  EXPECT_EQ(to_string(-(-h / 4)), "(h + 3) / 4");
  EXPECT_EQ(to_string((h + h % 2) / 2), "(h + 1) / 2");
  EXPECT_EQ(to_string((h + (h + 1) / 2 - h / 2) / 2), "(h + 1) / 2");
  EXPECT_EQ(ends((h - h / 3) * (w - w / 3)), std::pair(1L, 67L * 34));
  const Extent start = max(5 - h, 0);
  EXPECT_EQ(to_string(min(2 * max(h - 5, 0) + 9, start + 2 * h - 1) - start), "h * 2 - 1");
}

TEST(Extent, AgreesWithIntegersAndKeepsToItsBounds) {
  const Extent a{"a", 0, 5}, b{"b", 2, 7};
  std::mt19937 random(1);
  for (int round = 0; round < 100; ++round) {
    const auto x = static_cast<std::int64_t>(random() % 6), y = static_cast<std::int64_t>(2 + random() % 6);
    const ir::LengthValues values{{ir::as_length(a).get(), x}, {ir::as_length(b).get(), y}};
    std::vector<std::pair<Extent, std::int64_t>> pool{{a, x}, {b, y}, {3, 3}};
    for (int step = 0; step < 6; ++step) {
      const auto [p, u] = pool.back();
      const auto [q, v] = pool[random() % pool.size()];
      const auto d = static_cast<std::int64_t>(2 + random() % 4);
      switch (random() % 9) {
        case 0: pool.emplace_back(p + q, u + v); break;
        case 1: pool.emplace_back(q - p * d, v - u * d); break;
        case 2: pool.emplace_back(p * a, u * x); break;
        case 3: pool.emplace_back(p / d, floor_div(u, d)); break;
        case 4: pool.emplace_back(min(p, q), std::min(u, v)); break;
        case 5: pool.emplace_back((p - p / d) * (b - b / 2), (u - floor_div(u, d)) * (y - y / 2)); break;
        case 6: pool.emplace_back((d - p - p % 2) / d, floor_div(d - u - floor_mod(u, 2), d)); break;
        case 7:
          pool.emplace_back(max(a - 2, 0) * d - min(b + 2, a + b), std::max(x - 2, 0L) * d - std::min(2L, x) - y);
          break;
        default: pool.emplace_back(max(p, q), std::max(u, v));
      }
      const auto& [extent, value] = pool.back();
      ASSERT_EQ(ir::value_of(extent, values), value) << to_string(extent);
      ASSERT_TRUE(value >= extent.min() && value <= extent.max()) << to_string(extent);
    }
  }
}

TEST(Lengths, ComeFromInputsAndParams) {
  const Extent n{"n", 0, 4};
  const Param size{"size", i32, 0, 6};
  const Tensor x = placeholder("x", f32, {n}), mask = placeholder("mask", f32, {n + 1});
  const Axis i{"i", Extent(size)}, k{"k", n};
  const Tensor out = compute("out", {i}, sum({k}, x(k) * mask(k + 1)) + cast(f32, i * n));
  const Pipeline p = reread({"p", {x, mask}, {out}, {size}});
  EXPECT_THAT(p.outputs()[0].shape(), ElementsAre(6));
  EXPECT_EQ(evaluate(p, {floats({1, 2}), floats({9, 3, 4})}, {3})[0], floats({11, 13, 15}));
  EXPECT_EQ(evaluate(p, {floats({}), floats({9})}, {1})[0], floats({0}));
  EXPECT_EQ(ir::evaluate_at(p, 0, {2}, {floats({1, 2}), floats({9, 3, 4})}, {3}), floats({15}));
  EXPECT_THAT(random_inputs(p, 0, {{"n", 2}})[1].shape(), ElementsAre(3));
  EXPECT_SAYS(evaluate(p, {floats({1}), floats({1})}, {1}), "bad-argument", "dimension 0 of input 'mask' is 1",
              "must be 2", "input 'x'");
  EXPECT_SAYS(ir::bind_lengths(p, {{5}, {6}}, {1}), "bad-argument", "input 'x' is 5", "'n' is from 0 to 4");
  EXPECT_THAT(ir::narrow_lengths(p, {{"n", {1, 2}}}).inputs()[1].shape(), ElementsAre(3));
  EXPECT_TRUE(ir::lengths_of(ir::fix_lengths(p, {{"n", 0}, {"size", 2}})).empty());
}

TEST(Lengths, AreCheckedWhereTheyAreUsed) {
  const Extent n{"n", 0, 4};
  const Tensor x = placeholder("x", f32, {n}), twin = placeholder("twin", f32, {Extent("n", 0, 4)});
  const Axis i{"i", 4};
  const Tensor first = compute("first", {i}, x(i));
  EXPECT_SAYS(evaluate({"p", {x}, {first}}, {floats({1, 2})}), "out-of-bounds", "'x' (2)", "i = 2");
  EXPECT_SAYS(Axis("j", n - 1), "bad-shape", "n - 1", "extents_test.cpp");
  EXPECT_SAYS(Extent("m", -1, 3), "bad-range", "'m'", "extents_test.cpp");
  EXPECT_SAYS(Pipeline("p", {x, twin}, {first}), "bad-pipeline", "two lengths");
  EXPECT_SAYS(Pipeline("p", {}, {compute("ones", {Axis("j", n)}, 1)}), "bad-pipeline", "cannot tell the length 'n'");

  ir::Fingerprint fixed(false), varying(false);
  fixed.add(placeholder("x", f32, {4}));
  varying.add(x);
  EXPECT_NE(fixed.text(), varying.text());
}

TEST(Lengths, MayBeComputed) {
  const Tensor x = placeholder("x", f32, {4});
  const Axis k{"k", 4};
  const Axis i{"i", computed_length("count", sum({k}, cast(i32, x(k) > 0)), 3)};
  const Pipeline p = reread({"p", {x}, {compute("out", {i}, cast(f32, i))}});
  EXPECT_EQ(p.stages()[0].name(), "count");
  EXPECT_EQ(evaluate(p, {floats({1, 0, 1, 0})})[0], floats({0, 1}));
  EXPECT_EQ(evaluate(p, {floats({0, 0, 0, 0})})[0], floats({}));
  EXPECT_SAYS(evaluate(p, {floats({1, 1, 1, 1})}), "failed-check", "'count' is outside 0 to 3");
  EXPECT_SAYS(placeholder("y", f32, {i.length()}), "bad-shape", "not known before the run");
}

TEST(State, IsUpdatedInAWindow) {
  const Param at{"at", i32, -1, 3};
  const Tensor ring = state("ring", f32, {4}), x = placeholder("x", f32, {2});
  const Pipeline p = reread({"p", {x}, {}, {at}, {{ring, update("next", ring, {at}, x)}}});
  std::vector<Buffer> kept;
  evaluate(p, {floats({1, 2})}, {3}, kept);
  evaluate(p, {floats({3, 4})}, {-1}, kept);
  EXPECT_EQ(kept[0], floats({4, 0, 0, 1}));
  const auto window = ir::find_window(p.state()[0].tensor, p.state()[0].next);
  ASSERT_TRUE(window);
  EXPECT_EQ(window->values, p.inputs()[0]);
  EXPECT_EQ(to_string(window->origin[0]), "at");
  EXPECT_FALSE(ir::find_window(ring, relu("all", ring)));
  EXPECT_SAYS(Pipeline("p", {x}, {}, {}, {{ring, relu("next", x)}}), "bad-pipeline", "cannot keep 'next'");
  EXPECT_SAYS(Pipeline("p", {}, {relu("out", ring)}), "bad-pipeline", "the state 'ring'");
}

TEST(State, GrowsUpToItsMaximum) {
  const Extent past{"past", 0, 4}, seq{"seq", 1, 3};
  const Tensor cache = state("cache", f32, {past}), x = placeholder("x", f32, {seq});
  const Tensor all = concat("all", {cache, x}, 0);
  const Pipeline p = reread({"p", {x}, {all}, {}, {{cache, all}}});
  std::vector<Buffer> kept = initial_state(p);
  EXPECT_EQ(evaluate(p, {floats({1, 2})}, {}, kept)[0], floats({1, 2}));
  EXPECT_EQ(evaluate(p, {floats({3})}, {}, kept)[0], floats({1, 2, 3}));
  EXPECT_SAYS(evaluate(p, {floats({4, 5})}, {}, kept), "bad-argument", "state 'cache' 5", "0 to 4");
  EXPECT_EQ(kept[0], floats({1, 2, 3}));
  const auto window = ir::find_window(p.state()[0].tensor, p.state()[0].next);
  ASSERT_TRUE(window);
  EXPECT_EQ(to_string(window->origin[0]), "past");
  EXPECT_FALSE(ir::find_window(cache, concat("before", {x, cache}, 0)));
  EXPECT_EQ(evaluate(ir::fix_lengths(p, {{"past", 1}}), {floats({2}), floats({1})})[0], floats({1, 2}));
}

}  // namespace
}  // namespace weft
