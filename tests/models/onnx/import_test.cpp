// Files, shapes, functions and refusals. Operators are checked by the cases that run_cases.cpp runs.

#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "runtime/files.h"
#include "tests/models/onnx/model_text.h"

namespace weft::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

Buffer filled(Type type, const Shape& shape, double value) {
  Buffer buffer{type, shape};
  for (std::int64_t i = 0; i < buffer.size(); ++i) buffer.set(i, value);
  return buffer;
}

/// Counts the taps of a 3x3 window that fall inside a 6x6 image.
std::vector<double> taps_inside(const std::string& attributes) {
  ModelText model;
  model.input("x", f32, {1, 1, 6, 6}).constant("w", filled(f32, {1, 1, 3, 3}, 1));
  return elements(model.node("Conv", {"x", "w"}, {"y"}, attributes).output("y").run({filled(f32, {1, 1, 6, 6}, 1)})[0]);
}

TEST(OnnxPadding, SameUpperPadsAfterAndSameLowerBefore) {
  const std::string strides = integers("strides", {2, 2});
  EXPECT_THAT(taps_inside(strides + text("auto_pad", "SAME_UPPER")), ElementsAre(9, 9, 6, 9, 9, 6, 6, 6, 4));
  EXPECT_THAT(taps_inside(strides + text("auto_pad", "SAME_LOWER")), ElementsAre(4, 6, 6, 6, 9, 9, 6, 9, 9));
}

TEST(OnnxPadding, SameCountsTheDilation) {
  const std::string dilations = integers("dilations", {2, 2});
  EXPECT_EQ(taps_inside(dilations + text("auto_pad", "SAME_UPPER")),
            taps_inside(dilations + integers("pads", {2, 2, 2, 2})));
}

/// A convolution, flattened as exporters do it: by a shape that is computed from the batch.
ModelText flattening_model(const Shape& input) {
  ModelText model;
  model.input("image", f32, input).constant("w", Buffer::random(f32, {3, 2, 3, 3}));
  model.constant("zero", {i64, {}}).constant("front", {i64, {1}}).constant("rest", {i64, {1}, {-1}});
  model.node("Conv", {"image", "w"}, {"features"}).node("Shape", {"features"}, {"shape"});
  model.node("Gather", {"shape", "zero"}, {"batch"}).node("Unsqueeze", {"batch", "front"}, {"head"});
  model.node("Slice", {"shape", "front", "front"}, {"nothing"});
  model.node("ReduceProd", {"nothing"}, {"one"}).node("Mul", {"one", "head"}, {"rows"});
  model.node("Concat", {"nothing", "rows", "rest"}, {"flat"}, integer("axis", 0));
  return model.node("Reshape", {"features", "flat"}, {"y"}).output("y");
}

TEST(OnnxOpsets, LayerNormalizationRunsWhereOnnxRuntimeWritesIt) {
  ModelText model(14);
  model.input("x", f32, {2}).constant("gain", Buffer(f32, {2}, {2, 3}));
  model.node("LayerNormalization", {"x", "gain"}, {"y"}).output("y");
  EXPECT_LE(relative_error(model.run({Buffer(f32, {2}, {0, 200})})[0], Buffer(f32, {2}, {-2, 3})), 1e-6);
}

TEST(OnnxShapes, ABatchOfThreeEqualsThreeRuns) {
  const ModelText model = flattening_model({-1, 2, 4, 4});
  const Buffer batch = Buffer::random(f32, {3, 2, 4, 4}, 1);
  const Model single = model.load({.batch = 1});
  std::vector<double> expected;
  for (std::size_t i = 0; i < 3; ++i) {
    Buffer one{f32, {1, 2, 4, 4}};
    std::ranges::copy(batch.bytes().subspan(i * one.bytes().size(), one.bytes().size()), one.bytes().begin());
    for (const double value : elements(evaluate(single.pipeline, {one})[0])) expected.push_back(value);
  }
  EXPECT_EQ(model.run({batch}, {.batch = 3})[0], Buffer(f32, {3, 12}, expected));
  EXPECT_THAT(single.notes, IsEmpty());
}

TEST(OnnxShapes, AFreeBatchIsOneAndANoteSaysSo) {
  const Model model = flattening_model({-1, 2, 4, 4}).load();
  EXPECT_EQ(model.pipeline.outputs()[0].shape(), (Shape{1, 12}));
  EXPECT_THAT(model.notes, ElementsAre(AllOf(HasSubstr("'image'"), HasSubstr("batch"))));
  for (const Tensor& stage : model.pipeline.stages()) EXPECT_EQ(stage.type(), f32) << stage.name();
}

TEST(OnnxShapes, AnyOtherFreeDimensionMustBeGiven) {
  const ModelText model = flattening_model({1, 2, -1, 4});
  EXPECT_THAT(model.error(), AllOf(HasSubstr("'image'"), HasSubstr("--shape")));
  EXPECT_EQ(model.load({.shapes = {{"image", {1, 2, 5, 4}}}}).pipeline.outputs()[0].shape(), (Shape{1, 18}));
}

class OnnxExternalData : public ::testing::Test {
 protected:
  std::string save(const std::string& location, const std::string& offset = "4") {
    ModelText model;
    model.in_graph(
        "initializer { name: 'weights' data_type: 1 dims: 2 data_location: EXTERNAL "
        "external_data { key: 'location' value: '" +
        location +
        "' } "
        "external_data { key: 'offset' value: '" +
        offset + "' } }");
    return model.input("x", f32, {2}).node("Add", {"x", "weights"}, {"y"}).output("y").save(folder);
  }
  static void write(const std::string& path, const std::vector<double>& values) {
    runtime::replace_file(path, Buffer(f32, {std::ssize(values)}, values).bytes());
  }
  static auto blames(const std::string& file, const std::string& fault) {
    return AllOf(HasSubstr("'weights'"), HasSubstr(file), HasSubstr(fault));
  }

  TemporaryFolder folder;
};

TEST_F(OnnxExternalData, IsFoundBesideTheModelFromAnotherWorkingFolder) {
  runtime::make_folders(folder / "data");
  write(folder / "data/side.bin", {9, 1, 2});
  const Model model = load_model(save("data/side.bin"));
  EXPECT_THAT(elements(evaluate(model.pipeline, {Buffer(f32, {2}, {10, 20})})[0]), ElementsAre(11, 22));
}

TEST_F(OnnxExternalData, MissingOrShortIsAnError) {
  EXPECT_THAT(load_error(save("side.bin")), blames("side.bin", "cannot be found"));
  write(folder / "side.bin", {9, 1});
  EXPECT_THAT(load_error(save("side.bin")), blames("side.bin", "too short"));
  EXPECT_THAT(load_error(save("side.bin", "18446744073709551615")), blames("side.bin", "too short"));
  EXPECT_THAT(load_error(save("side.bin", "-4")), blames("side.bin", "not a number"));
}

TEST_F(OnnxExternalData, MayNotLeaveTheFolder) {
  const TemporaryFolder other;
  write(other / "side.bin", {9, 1, 2});
  const std::string relative = ".." + other.path().substr(other.path().rfind('/')) + "/side.bin";
  ASSERT_EQ(shell("ln -s " + shell_word(other / "side.bin") + " " + shell_word(folder / "link.bin")).status, 0);
  for (const std::string& location : {relative, "data/../" + relative, other / "side.bin", std::string{"link.bin"}}) {
    EXPECT_THAT(load_error(save(location)), blames(location, "outside the model's folder"));
  }
}

TEST_F(OnnxExternalData, MayBeLinkedToTheSameFolderAsTheModel) {
  write(folder / "blob", {9, 1, 2});
  const TemporaryFolder links;
  ASSERT_EQ(shell("ln -s " + shell_word(save("side.bin")) + " " + shell_word(links / "model.onnx") + " && ln -s " +
                  shell_word(folder / "blob") + " " + shell_word(links / "side.bin"))
                .status,
            0);
  EXPECT_EQ(load_error(links / "model.onnx"), "");
}

TEST(OnnxRefusals, OneErrorListsEveryOperatorAndWhereToCut) {
  ModelText model;
  model.input("x", f32, {4}).node("Relu", {"x"}, {"positive"}).node("FindPeaks", {"positive"}, {"places"});
  model.node("Neg", {"places"}, {"negated"}).node("Shuffle", {"negated"}, {"y"}).output("y");
  EXPECT_THAT(model.error(), AllOf(HasSubstr("FindPeaks"), HasSubstr("Shuffle"), Not(HasSubstr("Neg")),
                                   HasSubstr("--output 'positive'")));
  EXPECT_THAT(elements(model.run({Buffer(f32, {4}, {1, -1, 2, -2})}, {.outputs = {"positive"}})[0]),
              ElementsAre(1, 0, 2, 0));
}

std::string error_of(int opset, const std::string& op, const std::vector<std::string>& inputs,
                     const std::string& fields = "") {
  return ModelText{opset}
      .input("x", f32, {1, 1, 4, 4})
      .input("s", i64, {2})
      .node(op, inputs, {"y"}, fields)
      .output("y")
      .error();
}

TEST(OnnxRefusals, NameTheAttributeInputTypeOrVersion) {
  EXPECT_THAT(error_of(13, "Relu", {"x"}, integer("slope", 2)), AllOf(HasSubstr("Relu"), HasSubstr("'slope'")));
  EXPECT_THAT(error_of(13, "Relu", {"x", "s"}), HasSubstr("input 1 ('s')"));
  EXPECT_THAT(error_of(13, "Softmax", {"x"}, text("axis", "last")), HasSubstr("'axis' is not an integer"));
  EXPECT_THAT(error_of(13, "DepthToSpace", {"x"}, integer("blocksize", 1) + text("mode", "RCD")),
              HasSubstr("mode = 'RCD'"));
  EXPECT_THAT(error_of(13, "Squeeze", {"x"}, integers("axes", {0})), HasSubstr("'axes' is not supported in opset 13"));
  EXPECT_THAT(error_of(13, "Cast", {"x"}, integer("to", 11)), HasSubstr("double"));
  EXPECT_THAT(error_of(21, "Cast", {"x"}, integer("to", 22)), HasSubstr("int4"));
  EXPECT_THAT(error_of(13, "Unsqueeze", {"x", "s"}), HasSubstr("'s' must be known when compiling"));
  EXPECT_THAT(error_of(5, "Relu", {"x"}), HasSubstr("opset 5"));
  EXPECT_THAT(error_of(999, "Relu", {"x"}), HasSubstr("opset 999"));
  EXPECT_THAT(error_of(13, "Relu", {"x"}, "domain: 'org.example'"), HasSubstr("org.example.Relu"));
}

TEST(OnnxRefusals, AResizeThatBothCropsAndScales) {
  EXPECT_THAT(
      ModelText(13)
          .input("x", f32, {4})
          .constant("roi", Buffer(f32, {2}, {0, 0.5}))
          .constant("scales", Buffer(f32, {1}, {2}))
          .node("Resize", {"x", "roi", "scales"}, {"y"}, text("coordinate_transformation_mode", "tf_crop_and_resize"))
          .output("y")
          .error(),
      HasSubstr("export it with sizes"));
}

TEST(OnnxRefusals, MalformedGraphs) {
  EXPECT_THAT(error_of(13, "Relu", {"ghost"}), HasSubstr("'ghost'"));
  EXPECT_THAT(error_of(13, "Relu", {"y"}), HasSubstr("cycle"));
  EXPECT_THAT(ModelText{}.in_graph("initializer { name: 'w' data_type: 1 dims: 3 float_data: 1 }").error(),
              AllOf(HasSubstr("'w'"), HasSubstr("4 bytes")));
  EXPECT_THAT(ModelText{}.in_graph("initializer { name: 'w' data_type: 1 dims: -3 }").error(),
              HasSubstr("impossible shape"));
  EXPECT_THAT(load_error("no-such-model.onnx"), HasSubstr("no-such-model.onnx"));
}

TEST(OnnxRefusals, ADamagedFileLoadsOrThrows) {
  const TemporaryFolder folder;
  const std::string path = flattening_model({-1, 2, 4, 4}).save(folder);
  const runtime::Bytes whole = runtime::read_file(path);
  std::mt19937 random{1};
  int refused = 0;
  for (std::size_t i = 0; i < whole.size(); ++i) {
    runtime::Bytes damaged = whole;
    damaged[i] = static_cast<std::byte>(random());
    if (i % 8 == 0) damaged.resize(i);
    runtime::replace_file(path, damaged);
    refused += !load_error(path).empty();
  }
  EXPECT_GT(refused, whole.size() / 4);
}

TEST(OnnxGraphs, NodesMayComeInAnyOrder) {
  ModelText model;
  model.input("x", f32, {2}).node("Neg", {"positive"}, {"y"}).node("Relu", {"x"}, {"positive"}).output("y");
  EXPECT_THAT(elements(model.run({Buffer(f32, {2}, {3, -3})})[0]), ElementsAre(-3, 0));
}

TEST(OnnxGraphs, ADoubleConstantCanBeCast) {
  ModelText model;
  model.in_graph("initializer { name: 'wide' data_type: 11 double_data: 16777217 }").input("x", i32, {1});
  model.node("Cast", {"wide"}, {"narrow"}, integer("to", 6)).node("Add", {"x", "narrow"}, {"y"}).output("y");
  EXPECT_THAT(elements(model.run({Buffer(i32, {1}, {1})})[0]), ElementsAre(16777218));
}

TEST(OnnxGraphs, FunctionsAreInlinedWithTheirAttributes) {
  ModelText model;
  model.in_model(R"(functions { domain: 'local' name: 'Leak' input: 'a' output: 'b'
      attribute_proto { name: 'slope' type: FLOAT f: 0.5 }
      node { op_type: 'LeakyRelu' input: 'a' output: 'b' attribute { name: 'alpha' type: FLOAT ref_attr_name: 'slope' } } })");
  model.input("x", f32, {2}).node("Leak", {"x"}, {"half"}, "domain: 'local'");
  model.node("Leak", {"half"}, {"y"}, "domain: 'local' attribute { name: 'slope' type: FLOAT f: 0.25 }").output("y");
  EXPECT_THAT(elements(model.run({Buffer(f32, {2}, {8, -8})})[0]), ElementsAre(8, -1));
}

TEST(OnnxGraphs, AFunctionThatCallsItselfIsAnError) {
  ModelText model;
  model.in_model(R"(functions { domain: 'local' name: 'Again' input: 'a' output: 'b'
      node { domain: 'local' op_type: 'Again' input: 'a' output: 'b' } })");
  EXPECT_THAT(model.input("x", f32, {2}).node("Again", {"x"}, {"y"}, "domain: 'local'").output("y").error(),
              HasSubstr("without end"));
}

TEST(OnnxGraphs, AnUnsupportedOperatorInAFunctionIsNamed) {
  ModelText model;
  model.in_model(R"(functions { domain: 'local' name: 'Places' input: 'a' output: 'b'
      node { op_type: 'FindPeaks' input: 'a' output: 'b' } })");
  EXPECT_THAT(model.input("x", f32, {2}).node("Places", {"x"}, {"y"}, "domain: 'local'").output("y").error(),
              HasSubstr("FindPeaks"));
}

TEST(OnnxGraphs, ABranchOnAShapeIsTakenWhenImporting) {
  ModelText model;
  model.input("x", f32, {-1})
      .constant("one", {i64, {}, {1}})
      .node("Size", {"x"}, {"size"})
      .node("Equal", {"size", "one"}, {"single"});
  model
      .node("If", {"single"}, {"y"}, R"(
      attribute { name: 'then_branch' type: GRAPH g { node { op_type: 'Neg' input: 'x' output: 'r' } output { name: 'r' } } }
      attribute { name: 'else_branch' type: GRAPH g { output { name: 'x' } } })")
      .output("y");
  EXPECT_THAT(elements(model.run({Buffer(f32, {1}, {2})})[0]), ElementsAre(-2));
  EXPECT_THAT(elements(model.run({Buffer(f32, {2}, {2, 3})}, {.batch = 2})[0]), ElementsAre(2, 3));
}

TEST(OnnxGraphs, ACustomOperatorGetsItsAttributes) {
  ModelText model;
  model.input("x", f32, {2}).node("Shift", {"x"}, {"y"}, "domain: 'org.example' " + integer("by", 3)).output("y");
  const CustomOperator shift = [](const CustomCall& call) {
    const Axis i{"i", call.inputs.at(0).shape()[0]};
    return std::vector{compute(call.name, {i}, call.inputs[0](i) + std::get<Shape>(call.attributes.at("by"))[0])};
  };
  EXPECT_THAT(elements(model.run({Buffer(f32, {2}, {1, 2})}, {.custom_operators = {{"Shift", shift}}})[0]),
              ElementsAre(4, 5));
}

}  // namespace
}  // namespace weft::testing
