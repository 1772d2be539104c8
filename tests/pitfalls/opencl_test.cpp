// Generated OpenCL C must be valid, and must mean what the DSL means.

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstring>

#include "codegen/plan/module.h"
#include "dsl/error.h"
#include "dsl/ir.h"
#include "tests/pitfalls/device.h"
#include "tests/support/operator_cases.h"
#include "tests/support/random_expression.h"
#include "tests/support/refusal.h"
#include "weft/autoschedule.h"

namespace weft::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

/// One kernel that gives each of `values`, which use the axis `i`, as a row of its output.
Schedule rows(const std::vector<Tensor>& inputs, const Axis& i, const std::vector<Expr>& values, int width) {
  const Tensor out = stacked(i, values);
  Schedule s{Pipeline{"rows", inputs, {out}}};
  auto [group, lane] = s[out].split(i, width);
  s[out].bind_groups({group}).unroll({out.axes()[0]});
  if (width > 1) s[out].vectorize(lane);
  return s;
}

void check_operators(const std::vector<Type>& types, bool exact) {
  std::vector<Call> calls;
  std::vector<Pipeline> pipelines;
  std::vector<std::vector<Expr>> values;
  for (const Type type : types) {
    const Tensor a = placeholder("a", type, {lanes});
    const Tensor b = placeholder("b", type, {lanes});
    const Axis i{"i", lanes};
    // Oclgrind builds a kernel in a fraction of the time that PoCL takes, so it is the one to see every width.
    for (const int width : is_simulated() ? std::vector{1, 2, 4, 8, 16} : std::vector{4}) {
      values.push_back(exact ? exact_operators(a(i), b(i)) : math_functions(a(i), b(i)));
      const Schedule s = rows({a, b}, i, values.back(), width);
      pipelines.push_back(s.pipeline());
      calls.push_back({compile(s, Target{}), exact ? std::vector{awkward_values(type, 0), awkward_values(type, 1)}
                                                   : random_inputs(s.pipeline())});
    }
  }
  const std::vector<std::vector<Buffer>> results = run_on_device(calls);
  for (std::size_t i = 0; i < calls.size(); ++i) {
    // OpenCL allows its functions 16 units in the last place, and rounding to f16 may then differ by one.
    const double tolerance = exact ? 0 : results[i][0].type() == f16 ? 0x1p-10 : 16 * FLT_EPSILON;
    expect_same(results[i][0], evaluate(pipelines[i], calls[i].inputs)[0], values[i], tolerance);
  }
}

TEST(OpenCl, EveryOperatorTypeAndWidthIsExact) { check_operators({all_types.begin(), all_types.end()}, true); }

TEST(OpenCl, EveryMathFunctionAndWidthIsAccurate) { check_operators({f16, f32}, false); }

TEST(OpenCl, MixedTypesNeedNoAmbiguousOverload) {
  const Axis i{"i", lanes};
  const Tensor s8 = placeholder("s8", i8, {lanes});
  const Tensor bytes = placeholder("bytes", u8, {lanes});
  const Tensor halves = placeholder("halves", f16, {lanes});
  const Tensor shorts = placeholder("shorts", u16, {lanes});
  const Tensor floats = placeholder("floats", f32, {lanes});
  const std::vector<Expr> values{cast(f32, clamp(s8(i) + s8(lanes - 1 - i), -100, 100)),
                                 cast(f32, max(bytes(i), select(floats(i) < 0, bytes(0), 7))),
                                 cast(f32, clamp(halves(i), -0.25, 0.5)),
                                 cast(f32, shorts(i) << shorts(0)),
                                 cast(f32, select(floats(i) > 0, bytes(i), 255 - bytes(i))),
                                 select(bytes(i) > 128, floats(i), -floats(i)),
                                 cast(f32, select(s8(i) < 0, cast(i64, shorts(i)), -1)),
                                 cast(f32, cast(i32, floats(i) > 0) + cast(i32, bytes(i) > 128))};
  const std::vector<Tensor> inputs{s8, bytes, halves, shorts, floats};
  expect_evaluated({rows(inputs, i, values, 1), rows(inputs, i, values, 4)});
}

TEST(OpenCl, ConstantsKeepTheirBits) {
  const Axis i{"i", 4};
  const std::vector<float> floats{INFINITY, -INFINITY, NAN, -0.0f, FLT_MAX, FLT_MIN, 0.1f};
  const std::vector<std::int64_t> longs{INT64_MIN, INT64_MAX, INT32_MIN};
  // A stage that reads no input would be computed when compiling.
  const Tensor yes = placeholder("yes", boolean, {4});
  const auto call = [&](Type type, const auto& constants) {
    std::vector<Expr> values;
    for (const auto constant : constants) values.push_back(select(yes(i), cast(type, constant), 1));
    return Call{compile(rows({yes}, i, values, 4), Target{}), {Buffer{boolean, {4}, {1, 1, 1, 1}}}};
  };
  const auto results = run_on_device({call(f32, floats), call(i32, std::vector{INT32_MIN}), call(i64, longs),
                                      call(f16, std::vector{65504.0, -0.0, 0.1})});
  const auto element = [&]<typename T>(int call, std::size_t row, T) {
    T bits;
    std::memcpy(&bits, &results[call][0].bytes()[row * 4 * sizeof(T)], sizeof(T));
    return bits;
  };
  for (std::size_t row = 0; row < floats.size(); ++row) {
    EXPECT_EQ(element(0, row, 0U), std::bit_cast<std::uint32_t>(floats[row])) << floats[row];
  }
  EXPECT_EQ(element(1, 0, 0), INT32_MIN);
  for (std::size_t row = 0; row < longs.size(); ++row) EXPECT_EQ(element(2, row, std::int64_t{}), longs[row]);
  EXPECT_EQ(element(3, 0, std::uint16_t{}), 0x7bff);
  EXPECT_EQ(element(3, 1, std::uint16_t{}), 0x8000);
  EXPECT_EQ(element(3, 2, std::uint16_t{}), 0x2e66);
}

TEST(OpenCl, DivisionRoundsDownAtRunTimeAndFolded) {
  const Axis i{"i", 4};
  const Tensor a = placeholder("a", i32, {5});
  const Expr minus_seven = cast(i32, -7);
  const std::vector<Expr> values{a(0) / a(1),     a(0) % a(1),     a(0) / 3,      a(0) % 3,
                                 minus_seven / 3, minus_seven % 3, a((i - 2) % 5)};
  const Buffer input{i32, {5}, {-7, 3, 12, 13, 14}};
  const Buffer expected{
      i32, {7, 4}, {-3, -3, -3, -3, 2, 2, 2, 2, -3, -3, -3, -3, 2, 2, 2, 2, -3, -3, -3, -3, 2, 2, 2, 2, 13, 14, -7, 3}};
  // As a group, i is known only at run time. As the lanes of a vector it is folded.
  const Schedule at_run_time = rows({a}, i, values, 1);
  const Schedule folded = rows({a}, i, values, 4);
  for (const auto& outputs :
       run_on_device({{compile(at_run_time, Target{}), {input}}, {compile(folded, Target{}), {input}}})) {
    EXPECT_EQ(outputs[0], expected);
  }
  EXPECT_EQ(evaluate(folded.pipeline(), {input})[0], expected);
}

TEST(OpenCl, RandomIndexArithmeticIsExact) {
  const Axis i{"i", lanes};
  const Tensor a = placeholder("a", i32, {lanes});
  Random random{1};
  std::vector<Schedule> schedules;
  for (int kernels = is_simulated() ? 20 : 2; kernels > 0; --kernels) {
    std::vector<Expr> values(20);
    for (Expr& value : values) value = random_expression(random, {i, i, a(i), a(i) % 5}, random.between(1, 4));
    schedules.push_back(rows({a}, i, values, kernels % 2 == 0 ? 1 : 4));
  }
  expect_evaluated(schedules);
}

TEST(OpenCl, IndicesAre64BitOnlyWhereTheRangeNeedsIt) {
  const auto diagonal = [](std::int64_t size) {
    const Tensor image = placeholder("image", u8, {size, size});
    const Axis i{"i", size};
    const Tensor out = compute("out", {i}, image(i, i) + 1);
    Schedule s{Pipeline{"diagonal", {image}, {out}}};
    auto [group, thread] = s[out].split(i, 64);
    s[out].bind_groups({group}).bind_threads({thread});
    return compile(s, Target{});
  };
  EXPECT_THAT(diagonal(46336).source(), Not(HasSubstr("long")));
  const Module large = diagonal(46400);
  EXPECT_THAT(large.source(), HasSubstr("long"));
  if (is_simulated() || std::getenv("WEFT_SLOW_TESTS") == nullptr) return;

  std::vector<Buffer> inputs;
  Buffer& image = inputs.emplace_back(u8, Shape{46400, 46400});
  image.set(image.size() - 1, 41);
  EXPECT_EQ(Jit{large}(inputs)[0].get(46399), 42);
}

TEST(OpenCl, HalfNeedsNoExtension) {
  const Axis i{"i", lanes};
  const Tensor halves = placeholder("halves", f16, {lanes});
  const Tensor floats = placeholder("floats", f32, {lanes});
  // In f16 arithmetic the small term would be lost.
  const Schedule s = rows({halves}, i, {(halves(i) + 2048) - 2048}, 4);
  const Module module = compile(s, Target{});
  EXPECT_THAT(module.source(), Not(HasSubstr("cl_khr_fp16")));
  EXPECT_THAT(module.source(), HasSubstr("vload"));
  EXPECT_THAT(module.state().plan.requirements.extensions, ::testing::IsEmpty());
  expect_evaluated({s});

  const Target has_half = Target::named("adreno-740");
  ASSERT_TRUE(has_half.has_extension("cl_khr_fp16"));
  EXPECT_THAT(compile(rows({floats}, i, {floats(i) * 2}, 4), has_half).source(), Not(HasSubstr("cl_khr_fp16")));
}

TEST(OpenCl, AKernelWithTooManyArgumentsIsSplit) {
  const Axis i{"i", 8};
  std::vector<Tensor> inputs{placeholder("input0", i32, {8})};
  Tensor total = inputs[0];
  for (int n = 1; n < 20; ++n) {
    inputs.push_back(placeholder(fmt::format("input{}", n), i32, {8}));
    total = compute(fmt::format("total{}", n), {i}, total(i) + inputs.back()(i));
  }
  const Pipeline pipeline{"many", inputs, {total}};
  const Target target{.max_arguments = 12};

  Schedule fused{pipeline};
  for (const Tensor& stage : pipeline.stages()) {
    if (stage != total) fused[stage].compute_inline();
  }
  fused[total].bind_threads({i});
  EXPECT_TRUE(says(refusal([&] { compile(fused, target); }), "device-limit",
                   {"'total19'", "21 kernel arguments", "max_arguments"}));

  Schedule s{pipeline};
  autoschedule(s, target);
  const Call call{compile(s, target), random_inputs(pipeline)};
  EXPECT_GE(call.module.state().plan.launches.size(), 2);
  for (const runtime::Launch& launch : call.module.state().plan.launches) EXPECT_LE(launch.arguments.size(), 12);
  EXPECT_EQ(run_on_device({call})[0], evaluate(pipeline, call.inputs));
}

TEST(OpenCl, AnyNameIsLegal) {
  const std::vector<std::string> names{"",
                                       "kernel",
                                       "float4",
                                       "local",
                                       "min",
                                       "get_local_id",
                                       "barrier",
                                       "a/b:0",
                                       "a_b_0",
                                       "a.b.0",
                                       "0",
                                       "*/ \"\\\n",
                                       "größe",
                                       "M_PI",
                                       "__x",
                                       "vload4",
                                       "int",
                                       "NAN",
                                       "group",
                                       "thread",
                                       "i",
                                       std::string(300, 'x'),
                                       std::string(301, 'x')};
  std::vector<Tensor> inputs;
  for (const std::string& name : names) inputs.push_back(placeholder(name, i32, {8}));
  const Axis i{"for", 8}, k{"for", 2}, g{"get_group_id", 2};
  const Param scale{"const", i32, 0, 9};
  Expr total = scale;
  for (const Tensor& input : inputs) total = total * 3 + input(i) % 7;
  const Tensor staged = compute("local", {i}, total);
  const Tensor first = compute("main", {g, i}, sum({k}, min(staged(7 - i), staged(i)) + k + g));
  const Tensor second = compute("main ", {i}, first(1, i));
  Schedule s{Pipeline{"void", inputs, {first, second}, {scale}}};
  s[first].bind_groups({g}).bind_threads({i});
  s[staged].compute_at(first, g);
  s[second].bind_threads({i});

  const Module module = compile(s, Target{});
  for (std::size_t n = 0; n < names.size(); ++n) EXPECT_EQ(module.state().plan.inputs[n].name, names[n]);
  const std::vector<Buffer> values = random_inputs(s.pipeline());
  EXPECT_EQ(Jit{module}(values, {4}), evaluate(s.pipeline(), values, {4}));
}

}  // namespace
}  // namespace weft::testing
