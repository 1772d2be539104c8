// What ONNX Runtime cannot be the reference for: NaN in any position, exact integers, and runs that must fail.

#include <gmock/gmock.h>

#include <cmath>
#include <cstring>

#include "tests/models/onnx/model_text.h"
#include "weft/autoschedule.h"
#include "weft/compile.h"

namespace weft::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsNan;
using ::testing::ThrowsMessage;

Buffer longs(const Shape& shape, const Shape& values) {
  Buffer buffer{i64, shape};
  std::memcpy(buffer.bytes().data(), values.data(), buffer.bytes().size());
  return buffer;
}

/// Runs on the evaluator, the CPU or the default OpenCL device.
class OnnxNumbers : public ::testing::TestWithParam<std::string> {
 protected:
  static std::vector<Buffer> run(const ModelText& model, const std::vector<Buffer>& inputs) {
    const Pipeline pipeline = model.load().pipeline;
    if (GetParam() == "evaluator") return evaluate(pipeline, inputs);
    const Target target = GetParam() == "cpu" ? Target::named("cpu") : Target::of_device();
    Schedule schedule{pipeline};
    autoschedule(schedule, target);
    return Jit{compile(schedule, target)}(inputs);
  }
};

INSTANTIATE_TEST_SUITE_P(On, OnnxNumbers, ::testing::Values("evaluator", "cpu", "opencl"),
                         [](const auto& test) { return test.param; });

TEST_P(OnnxNumbers, AMaximumKeepsANanFromAnyPosition) {
  constexpr std::int64_t width = 70;
  Buffer x{f32, {1, 4, width}};
  for (std::int64_t i = 0; i < x.size(); ++i) x.set(i, static_cast<double>(i % width));
  for (const std::int64_t position : {std::int64_t{0}, width + 33, 3 * width - 1}) x.set(position, NAN);
  ModelText model;
  model.input("x", f32, x.shape()).node("GlobalMaxPool", {"x"}, {"global"});
  model.node("ReduceMin", {"x"}, {"least"}, integers("axes", {2}));
  model.node("MaxPool", {"x"}, {"pooled", "places"}, integers("kernel_shape", {width}));
  const std::vector<Buffer> y = run(model.output("global").output("least").output("pooled").output("places"), {x});
  EXPECT_THAT(elements(y[0]), ElementsAre(IsNan(), IsNan(), IsNan(), width - 1));
  EXPECT_THAT(elements(y[1]), ElementsAre(IsNan(), IsNan(), IsNan(), 0));
  EXPECT_THAT(elements(y[2]), ElementsAre(IsNan(), IsNan(), IsNan(), width - 1));
  EXPECT_THAT(elements(y[3]), ElementsAre(0, width + 33, 3 * width - 1, 4 * width - 1));
}

TEST_P(OnnxNumbers, AnActivationFusedWithAConvolutionKeepsNan) {
  ModelText model;
  model.input("x", f32, {1, 1, 4}).constant("w", {f32, {1, 1, 1}, {2}}).constant("six", {f32, {}, {6}});
  model.node("Conv", {"x", "w"}, {"sum"}).node("Relu", {"sum"}, {"positive"});
  model.node("Clip", {"positive", "", "six"}, {"y"}).output("y");
  EXPECT_THAT(elements(run(model, {Buffer(f32, {1, 1, 4}, {NAN, -1, 1, 4})})[0]), ElementsAre(IsNan(), 0, 2, 6));
}

TEST_P(OnnxNumbers, AnIndexOutOfRangeFailsTheRun) {
  for (const std::string op : {"Gather", "GatherElements", "GatherND"}) {
    const Shape shape = op == "GatherND" ? Shape{2, 1} : Shape{2};
    ModelText model;
    model.input("i", i64, shape).constant("t", {f32, {3}, {10, 20, 30}}).node(op, {"t", "i"}, {"y"}).output("y");
    EXPECT_THAT(elements(run(model, {longs(shape, {-3, 2})})[0]), ElementsAre(10, 30));
    for (const std::int64_t index : {std::int64_t{3}, std::int64_t{-4}, std::int64_t{1} << 32}) {
      EXPECT_THAT([&] { run(model, {longs(shape, {0, index})}); },
                  ThrowsMessage<Error>(AllOf(HasSubstr(op + " 'y'"), HasSubstr("index outside -3 to 2"))));
    }
  }
}

TEST_P(OnnxNumbers, AnIntegerDivisorOfZeroFailsTheRun) {
  for (const std::string op : {"Div", "Mod"}) {
    ModelText model;
    model.input("b", i32, {3}).constant("a", {i32, {}, {7}}).node(op, {"a", "b"}, {"y"}).output("y");
    EXPECT_EQ(run(model, {Buffer(i32, {3}, {1, 2, 4})})[0].get(2), op == "Div" ? 1 : 3);
    const Buffer with_zero(i32, {3}, {1, 0, 4});
    EXPECT_THAT([&] { run(model, {with_zero}); }, ThrowsMessage<Error>(HasSubstr(op + " 'y' divides by zero")));
  }
}

TEST(OnnxIntegers, NeverPassThroughAFloat) {
  constexpr std::int64_t large = (std::int64_t{1} << 60) + 1;
  const auto result_of = [&](const std::string& op, const std::vector<std::string>& inputs, const std::string& fields) {
    ModelText model;
    model.input("x", i64, {1, 1}).constant("one", longs({1, 1}, {1})).constant("scales", {f32, {2}, {1, 1}});
    return model.node(op, inputs, {"y"}, fields).output("y").run({longs({1, 1}, {large})})[0];
  };
  const auto two = [](const std::string& name) { return "attribute { name: '" + name + "' type: FLOAT f: 2 }"; };
  EXPECT_EQ(result_of("Shrink", {"x"}, two("bias")), longs({1, 1}, {large - 2}));
  EXPECT_EQ(result_of("Gemm", {"x", "one"}, two("alpha")), longs({1, 1}, {2 * large}));
  EXPECT_EQ(result_of("ReduceLogSumExp", {"x"}, ""), longs({1, 1}, {large}));
  EXPECT_EQ(result_of("Resize", {"x", "", "scales"}, text("mode", "linear")), longs({1, 1}, {large}));

  ModelText range;
  range.constant("start", longs({}, {large})).constant("limit", longs({}, {large - 5})).constant("by", longs({}, {-2}));
  EXPECT_EQ(range.node("Range", {"start", "limit", "by"}, {"y"}).output("y").run({})[0],
            longs({3}, {large, large - 2, large - 4}));
}

TEST(OnnxIntegers, NarrowSumsWrapInTheirOwnType) {
  ModelText model;
  model.input("x", u8, {3}).constant("axis", {i64, {}}).node("CumSum", {"x", "axis"}, {"running"});
  model.node("Einsum", {"x"}, {"total"}, text("equation", "i->")).output("running").output("total");
  EXPECT_THAT(model.run({Buffer(u8, {3}, {100, 100, 100})}),
              ElementsAre(Buffer(u8, {3}, {100, 200, 44}), Buffer(u8, {}, {44})));
}

TEST(OnnxDoubles, ArithmeticIsRefusedRatherThanNarrowed) {
  ModelText model;
  model.input("x", f32, {2}).node("Cast", {"x"}, {"wide"}, integer("to", 11)).node("Mul", {"wide", "wide"}, {"square"});
  EXPECT_THAT(model.node("Cast", {"square"}, {"y"}, integer("to", 1)).output("y").error(),
              AllOf(HasSubstr("Mul"), HasSubstr("double")));
}

}  // namespace
}  // namespace weft::testing
