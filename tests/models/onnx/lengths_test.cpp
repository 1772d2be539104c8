// The options that give ranges and state, and what happens where lengths must agree.

#include <gmock/gmock.h>

#include "autoscheduler/partition/fusion.h"
#include "dsl/lengths.h"
#include "dsl/update.h"
#include "tests/models/onnx/model_text.h"
#include "weft/autoschedule.h"
#include "weft/compile.h"

namespace weft::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

std::vector<std::string> length_names(const Pipeline& pipeline) {
  std::vector<std::string> names;
  for (const ir::Length& length : ir::lengths_of(pipeline)) names.push_back(length.var->name);
  return names;
}

ModelText sum_of(const std::vector<std::string>& a, const std::vector<std::string>& b) {
  return ModelText().named_input("a", a).named_input("b", b).node("Add", {"a", "b"}, {"y"}).output("y");
}

TEST(OnnxLengths, DimensionsOfOneNameAreOneLength) {
  const ModelText model = sum_of({"batch", "seq"}, {"batch", "seq"});
  for (const ModelOptions& options : {ModelOptions{.shape_ranges = {{"a", {{1, 3}, {0, 9}}}}},
                                      ModelOptions{.dimensions = {{"batch", {1, 3}}, {"seq", {0, 9}}}}}) {
    const Pipeline pipeline = model.load(options).pipeline;
    EXPECT_THAT(length_names(pipeline), ElementsAre("batch", "seq"));
    EXPECT_EQ(evaluate(pipeline, random_inputs(pipeline, 0, {{"seq", 0}}))[0].shape(), (Shape{3, 0}));
  }
}

TEST(OnnxLengths, InputsThatMustAgreeShareALengthAndACallIsCheckedForIt) {
  const Pipeline pipeline = sum_of({"2", "m"}, {"2", "n"}).load({.dimensions = {{"m", {1, 9}}}}).pipeline;
  EXPECT_THAT(length_names(pipeline), ElementsAre("m"));
  const auto disagree = [&] { evaluate(pipeline, {Buffer(f32, {2, 4}), Buffer(f32, {2, 5})}); };
  EXPECT_THAT(disagree, ThrowsMessage<Error>(AllOf(HasSubstr("input 'a'"), HasSubstr("input 'b'"))));
}

TEST(OnnxLengths, ASkipConnectionThatFitsOnlyEvenSizesFailsTheOthers) {
  ModelText model;
  model.named_input("x", {"1", "1", "width"}).constant("scales", Buffer(f32, {3}, {1, 1, 2}));
  model.node("MaxPool", {"x"}, {"small"}, integers("kernel_shape", {2}) + integers("strides", {2}));
  model.node("Resize", {"small", "", "scales"}, {"large"}).node("Add", {"x", "large"}, {"y"}).output("y");
  const Pipeline pipeline = model.load({.dimensions = {{"width", {2, 9}}}}).pipeline;
  EXPECT_THAT(elements(evaluate(pipeline, {Buffer(f32, {1, 1, 4}, {1, 2, 4, 3})})[0]), ElementsAre(3, 4, 8, 7));
  EXPECT_THAT([&] { evaluate(pipeline, {Buffer(f32, {1, 1, 5})}); },
              ThrowsMessage<Error>(HasSubstr("Add 'y' needs width to equal width / 2 * 2")));
  const Pipeline cut = model.load({.outputs = {"large"}, .dimensions = {{"width", {2, 9}}}}).pipeline;
  EXPECT_EQ(evaluate(cut, {Buffer(f32, {1, 1, 5})})[0].shape(), (Shape{1, 1, 4}));
}

TEST(OnnxLengths, LengthsThatDoNotFitFailEvenIfTheyLeaveEveryOutputEmpty) {
  ModelText model;
  model.named_input("x", {"n"}).constant("rows", Buffer(i64, {2}, {-1, 3}));
  model.node("Reshape", {"x", "rows"}, {"y"}).output("y");
  Schedule schedule{model.load({.dimensions = {{"n", {0, 8}}}}).pipeline};
  const Target cpu = Target::named("cpu");
  autoschedule(schedule, cpu);
  Jit run{compile(schedule, cpu)};
  EXPECT_EQ(run({Buffer(f32, {0})})[0].shape(), (Shape{0, 3}));
  EXPECT_THAT(elements(run({Buffer(f32, {3}, {1, 2, 3})})[0]), ElementsAre(1, 2, 3));
  EXPECT_THAT([&] { run({Buffer(f32, {2})}); }, ThrowsMessage<Error>(HasSubstr("Reshape 'y' needs")));
}

TEST(OnnxLengths, ACutKeepsTheChecksOfTheNextState) {
  ModelText model;
  model.input("h", f32, {1, 1}).named_input("x", {"n"}).constant("rows", Buffer(i64, {2}, {-1, 3}));
  model.node("Neg", {"h"}, {"y"}).node("Reshape", {"x", "rows"}, {"table"}).node("ReduceSum", {"table"}, {"total"});
  model.node("Add", {"h", "total"}, {"next"}).output("y").output("next");
  const Pipeline cut = model.load({.outputs = {"y"}, .dimensions = {{"n", {1, 8}}}, .state = {{"h", "next"}}}).pipeline;
  EXPECT_THAT([&] { evaluate(cut, {Buffer(f32, {4})}); }, ThrowsMessage<Error>(HasSubstr("Reshape 'table' needs")));
}

TEST(OnnxLengths, AReshapeNeedsOnlyTheProductsToAgree) {
  ModelText model;
  model.named_input("x", {"a", "b"}).named_input("like", {"c", "d"});
  model.node("Shape", {"like"}, {"shape"}).node("Reshape", {"x", "shape"}, {"y"}).output("y");
  const ModelOptions options{.dimensions = {{"a", {1, 4}}, {"b", {1, 4}}, {"c", {1, 4}}, {"d", {1, 4}}}};
  const Buffer y = model.run({Buffer(f32, {2, 3}, {1, 2, 3, 4, 5, 6}), Buffer(f32, {3, 2})}, options)[0];
  EXPECT_EQ(y, Buffer(f32, {3, 2}, {1, 2, 3, 4, 5, 6}));
}

TEST(OnnxLengths, AnEmptyAxisHasNoEdgeToRepeat) {
  ModelText model;
  model.named_input("x", {"n"}).constant("pads", Buffer(i64, {2}, {1, 1}));
  model.node("Pad", {"x", "pads"}, {"y"}, text("mode", "edge")).output("y");
  const ModelOptions options{.dimensions = {{"n", {0, 4}}}};
  EXPECT_THAT(elements(model.run({Buffer(f32, {1}, {5})}, options)[0]), ElementsAre(5, 5, 5));
  EXPECT_THAT([&] { model.run({Buffer(f32, {0})}, options); },
              ThrowsMessage<Error>(HasSubstr("an element to pad with")));
}

TEST(OnnxLengths, ErrorsSayWhichFlagToGive) {
  const ModelText model = sum_of({"1", "seq"}, {"1", "4"});
  EXPECT_THAT(model.error(), AllOf(HasSubstr("--shape a=1x?"), HasSubstr("--dim seq=1..512")));
  EXPECT_THAT(model.error({.dimensions = {{"seq", {1, 9}}}}), AllOf(HasSubstr("Add"), HasSubstr("--dim seq=N")));
  EXPECT_THAT(model.error({.dimensions = {{"sequence", 4}}}),
              AllOf(HasSubstr("no input has a dimension called 'sequence'"), HasSubstr("--dim seq=1..512")));
  EXPECT_THAT(model.error({.dimensions = {{"seq", 4}, {"sequence", 4}}}), HasSubstr("the model names 'seq'"));
  EXPECT_THAT(model.error({.dimensions = {{"seq", {5, 4}}}}), HasSubstr("5..4, which is empty"));
  EXPECT_THAT(model.error({.shape_ranges = {{"b", {1, {1, 4}}}}}), HasSubstr("does not allow 1x1..4"));
  EXPECT_THAT(sum_of({"m", "1"}, {"1", "n"}).error({.dimensions = {{"m", {1, 9}}}}), HasSubstr("--dim n=1..512"));
}

TEST(OnnxLengths, AMaskThatIsOnlyIndexedSpansThePastAndTheNew) {
  ModelText model;
  model.named_input("past", {"p"}).named_input("x", {"n"}).named_input("mask", {"total"}, i32);
  model.constant("zero", Buffer(i64, {1}, {0})).node("Concat", {"past", "x"}, {"all"}, integer("axis", 0));
  model.node("Shape", {"all"}, {"end"}).node("Range", {"zero", "end", "one"}, {"places"});
  model.constant("one", Buffer(i64, {1}, {1})).node("Gather", {"mask", "places"}, {"y"});
  model.output("y").output("all");
  EXPECT_EQ(model.error({.dimensions = {{"p", {0, 4}}, {"n", 1}}}), "");
  const Model loaded = model.load({.dimensions = {{"p", {0, 4}}, {"n", {1, 4}}}});
  EXPECT_THAT(loaded.notes, ::testing::Contains(HasSubstr("--dim total=")));
  const auto with_mask = [&](const Buffer& mask) {
    return elements(evaluate(loaded.pipeline, {Buffer(f32, {2}), Buffer(f32, {1}), mask})[0]);
  };
  EXPECT_THAT(with_mask(Buffer(i32, {3}, {0, 1, 1})), ElementsAre(0, 1, 1));
  EXPECT_THAT([&] { with_mask(Buffer(i32, {2})); }, ThrowsMessage<Error>(HasSubstr("input 'mask'")));
}

TEST(OnnxLengths, AFreeBatchIsAlsoOneWhereItIsNotFirst) {
  const Pipeline pipeline = sum_of({"batch", "4"}, {"1", "batch", "4"}).load().pipeline;
  EXPECT_EQ(pipeline.outputs()[0].extents(), (Extents{1, 1, 4}));
}

TEST(OnnxLengths, FixedShapesThatDisagreeAreNamedIfAnOperatorMinds) {
  const ModelText model = sum_of({"2", "seq"}, {"2", "seq"});
  EXPECT_THAT(model.error({.shapes = {{"a", {2, 5}}, {"b", {2, 6}}}}),
              HasSubstr("'seq' is 5 in input 'a', but 6 in input 'b'"));
  EXPECT_EQ(model.error({.shapes = {{"a", {2, 5}}, {"b", {2, 1}}}}), "");
}

TEST(OnnxLengths, TheHeadsOfAnEmptySequenceAreCounted) {
  ModelText model;
  model.named_input("x", {"1", "seq", "16"}).constant("heads", Buffer(i64, {4}, {0, 0, -1, 8}));
  model.node("Reshape", {"x", "heads"}, {"y"}).output("y");
  EXPECT_EQ(model.run({Buffer(f32, {1, 0, 16})}, {.dimensions = {{"seq", 0}}})[0].shape(), (Shape{1, 0, 2, 8}));
}

TEST(OnnxLengths, TheDataAtHandFixesWhatTheOptionsLeaveFree) {
  const auto found = [](const std::vector<DeclaredInput>& inputs) {
    return std::map<std::string, Shape>{{inputs.at(0).name, {3, 7}}};
  };
  const ModelText model = sum_of({"batch", "seq"}, {"batch", "seq"});
  EXPECT_EQ(model.load({.find_shapes = found}).pipeline.outputs()[0].extents(), (Extents{3, 7}));
  EXPECT_THAT(length_names(model.load({.dimensions = {{"seq", {1, 9}}}, .find_shapes = found}).pipeline),
              ElementsAre("seq"));
}

// Attention over a cache, whose new rows come from a transposition and whose readers want another order.
ModelText decoder(Type type) {
  ModelText model;
  model.named_input("x", {"batch", "seq", "2", "8"}, type).named_input("mask", {"batch", "1", "1", "total"}, type);
  model.named_input("past.0", {"batch", "2", "past", "8"}, type).constant("w", Buffer::random(type, {8, 8}));
  model.node("MatMul", {"x", "w"}, {"rows"}).node("Transpose", {"rows"}, {"new"}, integers("perm", {0, 2, 1, 3}));
  model.node("Concat", {"past.0", "new"}, {"present.0"}, integer("axis", 2));
  model.node("Transpose", {"present.0"}, {"columns"}, integers("perm", {0, 1, 3, 2}));
  model.constant("scale", Buffer(type, {}, {0.5})).node("Mul", {"columns", "scale"}, {"keys"});
  model.node("MatMul", {"new", "keys"}, {"scores"}).node("Add", {"scores", "mask"}, {"y"});
  return model.output("y").output("present.0");
}

ModelOptions decoding(ExtentRange seq) {
  return {.dimensions = {{"seq", seq}, {"past", {0, 6}}}, .state = {{"past.*", "present.*"}}};
}

TEST(OnnxState, ACacheIsAppendedToInPlaceInEveryPrecision) {
  for (const Type type : {f32, f16}) {
    for (const std::optional<Type> precision : {std::optional<Type>(), std::optional(f16), std::optional(f32)}) {
      for (const ExtentRange seq : {ExtentRange(1), ExtentRange(1, 4)}) {
        ModelOptions options = decoding(seq);
        options.precision = precision;
        const Pipeline pipeline = decoder(type).load(options).pipeline;
        ASSERT_EQ(pipeline.state().size(), 1);
        EXPECT_EQ(pipeline.outputs().size(), 1);
        EXPECT_TRUE(ir::find_window(pipeline.state()[0].tensor, pipeline.state()[0].next).has_value());
      }
    }
  }
}

TEST(OnnxState, StepsMatchTheModelThatIsGivenItsPast) {
  const ModelText model = decoder(f32);
  const Target cpu = Target::named("cpu");
  Schedule schedule{model.load(decoding({1, 4})).pipeline};
  autoschedule(schedule, cpu);
  const Pipeline& pipeline = schedule.pipeline();
  const std::vector<autoscheduler::Role> roles = autoscheduler::assign_roles(Schedule(pipeline).state(), cpu);
  EXPECT_EQ(roles[schedule.state().number_of(pipeline.stage("keys"))], autoscheduler::Role::inlined)
      << "copies the cache";
  Jit step{compile(schedule, cpu)};
  Buffer past(f32, {1, 2, 0, 8});
  for (const std::int64_t seq : {3, 1, 2}) {
    const Buffer x = Buffer::random(f32, {1, seq, 2, 8}, seq),
                 mask = Buffer::random(f32, {1, 1, 1, past.shape()[2] + seq});
    const std::vector<Buffer> expected =
        model.run({x, mask, past}, {.shapes = {{"x", x.shape()}, {"mask", mask.shape()}, {"past.0", past.shape()}}});
    EXPECT_LE(relative_error(step({x, mask})[0], expected[0]), 1e-5);
    past = expected[1];
  }
  EXPECT_LE(relative_error(step.read_state()[0], past), 1e-5);
}

TEST(OnnxState, ACacheThatIsConvertedAroundItsConcatenationIsStillAppendedTo) {
  const std::string swap = integers("perm", {1, 0});
  ModelText model;
  model.named_input("x", {"2", "seq"}, f16).named_input("past.0", {"past", "2"});
  model.node("Cast", {"past.0"}, {"half"}, integer("to", 10)).node("Transpose", {"half"}, {"columns"}, swap);
  model.node("Concat", {"columns", "x"}, {"all"}, integer("axis", 1)).node("Neg", {"all"}, {"y"});
  model.node("Transpose", {"all"}, {"rows"}, swap).node("Cast", {"rows"}, {"present.0"}, integer("to", 1));
  const Pipeline pipeline = model.output("y").output("present.0").load(decoding({1, 2})).pipeline;
  EXPECT_TRUE(ir::find_window(pipeline.state()[0].tensor, pipeline.state()[0].next).has_value());
  std::vector<Buffer> state;
  evaluate(pipeline, {Buffer(f16, {2, 2}, {1, 2, 4, 5})}, {}, state);
  EXPECT_THAT(elements(evaluate(pipeline, {Buffer(f16, {2, 1}, {3, 6})}, {}, state)[0]),
              ElementsAre(-1, -2, -3, -4, -5, -6));
  EXPECT_THAT(elements(state[0]), ElementsAre(1, 4, 2, 5, 3, 6));
}

TEST(OnnxState, MistakesAreNamed) {
  const auto error_with = [](const std::string& past, const std::string& present) {
    ModelOptions options = decoding(1);
    options.state = {{past, present}};
    return decoder(f32).error(options);
  };
  EXPECT_THAT(error_with("past.*", "present.0"), HasSubstr("one * in each name"));
  EXPECT_THAT(error_with("cache.*", "present.*"), AllOf(HasSubstr("names no input"), HasSubstr("'past.0'")));
  EXPECT_THAT(error_with("past.*", "next.*"), HasSubstr("needs an output 'next.0'"));
  EXPECT_THAT(error_with("past.0", "y"), HasSubstr("cannot keep 'y'"));
  ModelOptions options = decoding(1);
  options.dimensions["batch"] = {1, 2};
  EXPECT_THAT(decoder(f32).error(options), HasSubstr("--dim batch=1"));
}

}  // namespace
}  // namespace weft::testing
