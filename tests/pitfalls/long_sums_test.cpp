// A float total that has grown large drops the low bits of each term. Equal terms show it soonest.

#include "dsl/types.h"
#include "tests/pitfalls/device.h"
#include "weft/autoschedule.h"
#include "weft/ops.h"

namespace weft::testing {
namespace {

std::vector<Buffer> tenths(const Pipeline& pipeline) {
  std::vector<Buffer> inputs;
  for (const Tensor& input : pipeline.inputs())
    inputs.emplace_back(input.type(), input.shape(), std::vector<double>(element_count(input.shape()), 0.1));
  return inputs;
}

void expect_each(double expected, const Module& module, const Pipeline& pipeline) {
  const Buffer result = Jit{module}(tenths(pipeline))[0];
  for (std::int64_t i = 0; i < result.size(); ++i) ASSERT_NEAR(result.get(i), expected, 3e-5 * expected);
}

class LongSums : public ::testing::Test {
 protected:
  const std::int64_t terms = is_simulated() ? 9001 : 3'000'017;
  const Axis i{"i", 4}, k{"k", terms};
  const Tensor x = placeholder("x", f32, {4, 16});
  const Expr term = x(i, k % 16);
};

TEST_F(LongSums, StayAccurateUnderTheDefaultSchedules) {
  const Pipeline pipeline{"dot", {x}, {compute("out", {i}, sum({k}, term * term))}};
  for (const Target& target : {Target{}, Target::named("cpu")}) {
    Schedule s{pipeline};
    autoschedule(s, target);
    expect_each(0.01 * static_cast<double>(terms), compile(s, target), pipeline);
  }
}

TEST_F(LongSums, StayAccurateInAnyNestOfOneThread) {
  const Tensor out = compute("out", {i}, sum({k}, term));
  const Pipeline pipeline{"total", {x}, {out}};
  for (const int factor : {1, 3, 700, 5000}) {
    Schedule s{pipeline};
    const auto [outer, inner] = s[out].split(k, factor);
    if (factor == 3) s[out].reorder({outer, inner, i}).vectorize(i);
    if (factor == 5000) s[out].reorder({outer, i, inner});
    expect_each(0.1 * static_cast<double>(terms), compile(s, Target::named("cpu")), pipeline);
  }
}

TEST_F(LongSums, StayAccurateWhereNoPrimitiveReaches) {
  const Axis j{"j", 2};
  const Tensor out = compute("out", {i}, max_over({j}, sum({k}, term) * cast(f32, j)));
  const Pipeline pipeline{"nested", {x}, {out}};
  Schedule s{pipeline};
  s[out].bind_threads({i});
  expect_each(0.1 * static_cast<double>(terms), compile(s, Target{}), pipeline);
}

TEST(LongProducts, AreBlockedOnlyPastTheLengthOfOrdinaryLayers) {
  Target tensor_cores;
  tensor_cores.intrinsics = {"ptx.mma"};
  for (const std::int64_t depth : {4608, 1 << 20}) {
    const Tensor a = placeholder("a", f16, {64, depth}), b = placeholder("b", f16, {depth, 64});
    const Axis m{"m", 64}, n{"n", 64}, k{"k", depth};
    const Tensor out = compute("out", {m, n}, sum({k}, a(m, k) * b(k, n)));
    Schedule s{Pipeline{"product", {a, b}, {out}}};
    const auto [rows, row] = s[out].split(m, 2);
    const auto [row_groups, row_threads] = s[out].split(rows, 8);
    const auto [columns, column] = s[out].split(n, 2);
    const auto [column_groups, column_threads] = s[out].split(columns, 4);
    const auto [steps, step] = s[out].split(k, 16);
    s[out].bind_groups({row_groups, column_groups}).bind_threads({row_threads, column_threads});
    s[out].reorder({steps, step, row, column}).tensorize(steps, Intrinsic::matrix);
    const std::string source = compile(s, tensor_cores).source();
    EXPECT_EQ(occurrences(source, "blocks") > 0, depth > 4608);
    EXPECT_GT(occurrences(source, "mma.sync"), 0);
  }
}

}  // namespace
}  // namespace weft::testing
