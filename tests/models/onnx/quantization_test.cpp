// Quantised ONNX models run on their integers.

#include <gmock/gmock.h>

#include "dsl/ir.h"
#include "tests/models/onnx/model_text.h"

namespace weft::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

std::vector<Type> types_of_reductions(const Pipeline& pipeline) {
  std::vector<Type> types;
  for (const Tensor& stage : pipeline.stages()) {
    if (stage->body->has_reduce) types.push_back(stage.type());
  }
  return types;
}

/// An int8 input "x" with the zero point 37, and weights "w" with one scale for each of two channels.
ModelText quantized_operands(const Shape& data, const Shape& weights) {
  ModelText model;
  model.input("x", i8, data).constant("x_scale", {f32, {}, {0.5}}).constant("x_zero", {i8, {}, {37}});
  model.constant("w", Buffer::random(i8, weights))
      .constant("w_scale", {f32, {2}, {0.25, 0.125}})
      .constant("w_zero", {i8, {2}});
  return model.constant("y_scale", {f32, {}, {256}}).constant("y_zero", {i8, {}, {-5}}).output("y");
}

ModelText qdq_form(ModelText model, const std::string& op, int channel_axis, const std::string& attributes) {
  model.node("DequantizeLinear", {"x", "x_scale", "x_zero"}, {"real_x"});
  model.node("DequantizeLinear", {"w", "w_scale", "w_zero"}, {"real_w"}, integer("axis", channel_axis));
  model.node(op, {"real_x", "real_w"}, {"real_y"}, attributes);
  return model.node("QuantizeLinear", {"real_y", "y_scale", "y_zero"}, {"y"});
}

ModelText operator_form(ModelText model, const std::string& op, const std::string& attributes) {
  return model.node(op, {"x", "x_scale", "x_zero", "w", "w_scale", "w_zero", "y_scale", "y_zero"}, {"y"}, attributes);
}

void expect_equal_in_integers(const ModelText& qdq, const ModelText& operators) {
  const Model first = qdq.load();
  const Model second = operators.load();
  EXPECT_THAT(types_of_reductions(first.pipeline), ElementsAre(i32));
  EXPECT_THAT(types_of_reductions(second.pipeline), ElementsAre(i32));
  const std::vector<Buffer> inputs = random_inputs(first.pipeline, 1);
  EXPECT_EQ(evaluate(first.pipeline, inputs), evaluate(second.pipeline, inputs));
  EXPECT_EQ(first.inputs[0].quantization, (Quantization{{0.5}, {37}}));
  EXPECT_EQ(second.outputs[0].quantization, (Quantization{{256}, {-5}}));
}

TEST(OnnxQuantization, BothFormsOfAConvolutionSumIntegers) {
  const ModelText operands = quantized_operands({1, 3, 4, 4}, {2, 3, 3, 3});
  const std::string same = text("auto_pad", "SAME_UPPER");
  expect_equal_in_integers(qdq_form(operands, "Conv", 0, same), operator_form(operands, "QLinearConv", same));
}

TEST(OnnxQuantization, BothFormsOfAMatrixProductSumIntegers) {
  const ModelText operands = quantized_operands({5, 9}, {9, 2});
  expect_equal_in_integers(qdq_form(operands, "MatMul", 1, ""), operator_form(operands, "QLinearMatMul", ""));
}

TEST(OnnxQuantization, PaddingIsRealZero) {
  const ModelText operands = quantized_operands({1, 3, 4, 4}, {2, 3, 3, 3});
  const std::string same = text("auto_pad", "SAME_UPPER");
  const Buffer zeros{i8, {1, 3, 4, 4}, std::vector<double>(48, 37)};
  EXPECT_THAT(elements(qdq_form(operands, "Conv", 0, same).run({zeros})[0]), Each(-5));
  EXPECT_THAT(elements(operator_form(operands, "QLinearConv", same).run({zeros})[0]), Each(-5));
}

TEST(OnnxQuantization, PoolingAndConcatenationMoveIntegers) {
  ModelText model;
  model.input("x", u8, {1, 1, 1, 4}).constant("fine", {f32, {}, {0.5}}).constant("coarse", {f32, {}, {2}});
  model.node("DequantizeLinear", {"x", "fine"}, {"real"});
  model.node("MaxPool", {"real"}, {"real_peak"}, integers("kernel_shape", {1, 4}));
  model.node("QuantizeLinear", {"real_peak", "coarse"}, {"peak"})
      .node("DequantizeLinear", {"peak", "coarse"}, {"again"});
  model.node("Concat", {"real", "again"}, {"joined"}, integer("axis", 3));
  model.node("QuantizeLinear", {"joined", "coarse"}, {"y"}).output("y");
  const Pipeline pipeline = model.load().pipeline;
  EXPECT_THAT(types_of_reductions(pipeline), ElementsAre(u8));
  for (const Tensor& stage : pipeline.stages())
    EXPECT_FALSE(stage.type() == f32 && stage.shape().back() == 5) << stage.name();
  EXPECT_THAT(elements(evaluate(pipeline, {Buffer(u8, {1, 1, 1, 4}, {2, 6, 201, 10})})[0]),
              ElementsAre(0, 2, 50, 2, 50));
}

}  // namespace
}  // namespace weft::testing
