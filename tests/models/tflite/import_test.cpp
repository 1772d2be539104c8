// Whole TFLite files: options, custom operators, errors and damage.

#include <gmock/gmock.h>

#include "tests/models/reference_files.h"
#include "tests/support/system.h"
#include "tflite_schema.h"
#include "weft/ops.h"

namespace weft::tflite {
namespace {

using namespace schema;
using enum BuiltinOperator;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;

// Writes a TFLite file.
class File {
 public:
  flatbuffers::FlatBufferBuilder builder;
  int version = 1;  // of the operators that follow

  // A negative extent is free.
  int tensor(const char* name, TensorType type, const std::vector<int>& signature = {}, const Quantization& q = {},
             std::uint32_t buffer = 0) {
    std::vector<int> shape = signature;
    std::ranges::replace(shape, -1, 1);
    const std::vector<std::int64_t> zero_points(q.zero_points.begin(), q.zero_points.end());
    const auto quantization = CreateQuantizationParametersDirect(builder, &q.scales, &zero_points);
    tensors_.push_back(CreateTensorDirect(builder, &shape, type, buffer, name, quantization, false, 0, &signature));
    return static_cast<int>(tensors_.size()) - 1;
  }
  int real(const char* name, const std::vector<int>& shape = {}) { return tensor(name, TensorType::FLOAT32, shape); }

  int constant(const weft::Buffer& data, const Quantization& q = {}) {
    const auto* start = reinterpret_cast<const std::uint8_t*>(data.bytes().data());
    buffers_.push_back(CreateBuffer(builder, builder.CreateVector(start, data.bytes().size())));
    const TensorType type = data.type() == f32  ? TensorType::FLOAT32
                            : data.type() == i8 ? TensorType::INT8
                                                : TensorType::INT32;
    return tensor("constant", type, {data.shape().begin(), data.shape().end()}, q, buffers_.size() - 1);
  }

  template <typename T = void>
  int op(BuiltinOperator code, const std::vector<int>& inputs, int output, flatbuffers::Offset<T> options = {},
         const char* custom = nullptr, const std::vector<std::uint8_t>& custom_options = {}) {
    codes_.push_back(CreateOperatorCodeDirect(builder, 0, custom, version, code));
    const std::vector<int> outputs{output};
    operators_.push_back(CreateOperatorDirect(builder, codes_.size() - 1, &inputs, &outputs,
                                              OptionsTraits<T>::enum_value, options.Union(), &custom_options));
    return output;
  }

  // Makes a subgraph of the tensors and operators so far.
  void end_graph(const std::vector<int>& inputs, const std::vector<int>& outputs) {
    graphs_.push_back(CreateSubGraphDirect(builder, &tensors_, &inputs, &outputs, &operators_));
    tensors_.clear();
    operators_.clear();
  }

  // Of the subgraph that has yet to end.
  using Names = std::map<std::string, int>;
  void signature(const char* key, const Names& inputs, const Names& outputs) {
    const auto entries = [&](const Names& names) {
      std::vector<flatbuffers::Offset<TensorMap>> list;
      for (const auto& [name, index] : names) list.push_back(CreateTensorMapDirect(builder, name.c_str(), index));
      return list;
    };
    const auto in = entries(inputs), out = entries(outputs);
    signatures_.push_back(CreateSignatureDefDirect(builder, &in, &out, key, graphs_.size()));
  }

  std::string save(const std::vector<int>& inputs, const std::vector<int>& outputs) {
    end_graph(inputs, outputs);
    FinishModelBuffer(builder, CreateModelDirect(builder, 3, &codes_, &graphs_, &buffers_, &signatures_));
    return save({reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()});
  }

  std::string save(const std::string& bytes) {
    std::ofstream(folder_ / "net.tflite", std::ios::binary) << bytes;
    return folder_ / "net.tflite";
  }

 private:
  testing::TemporaryFolder folder_;
  std::vector<flatbuffers::Offset<schema::Tensor>> tensors_;
  std::vector<flatbuffers::Offset<schema::Buffer>> buffers_{CreateBuffer(builder)};
  std::vector<flatbuffers::Offset<OperatorCode>> codes_;
  std::vector<flatbuffers::Offset<Operator>> operators_;
  std::vector<flatbuffers::Offset<SubGraph>> graphs_;
  std::vector<flatbuffers::Offset<SignatureDef>> signatures_;
};

using weft::Buffer;
using weft::Model;
using weft::Tensor;

std::vector<double> run(const Model& model, const Buffer& input) {
  const Buffer output = evaluate(model.pipeline, {input})[0];
  std::vector<double> values;
  for (std::int64_t i = 0; i < output.size(); ++i) values.push_back(output.get(i));
  return values;
}

// A convolution, a reshape to a stored shape, and a softmax.
std::string classifier(File& file, const std::vector<int>& image_shape) {
  const int image = file.real("image", image_shape);
  const int features =
      file.op(CONV_2D, {image, file.constant(Buffer::random(f32, {2, 3, 3, 3}))}, file.real("features", {1, 2, 2, 2}),
              CreateConv2DOptions(file.builder, PaddingMode::SAME, 2, 2));
  const int flat = file.op(RESHAPE, {features, file.constant(Buffer(i32, {2}, {1, 8}))}, file.real("flat", {1, 8}));
  return file.save({image},
                   {file.op(SOFTMAX, {flat}, file.real("scores", {1, 8}), CreateSoftmaxOptions(file.builder, 1))});
}

TEST(Tflite, QuantisedPaddingIsRealZero) {
  File file;
  const int image = file.tensor("image", TensorType::INT8, {1, 4, 4, 2}, {{0.5}, {37}});
  const int out = file.op(
      CONV_2D,
      {image, file.constant(Buffer::random(i8, {1, 3, 3, 2}), {{0.25}, {0}}), file.constant(Buffer(i32, {1}, {80}))},
      file.tensor("out", TensorType::INT8, {}, {{1}, {-3}}),
      CreateConv2DOptions(file.builder, PaddingMode::SAME, 1, 1));
  const Model model = load_model(file.save({image}, {out}));
  EXPECT_THAT(run(model, Buffer(i8, {1, 4, 4, 2}, std::vector<double>(32, 37))), Each(80 / 8 - 3));
  EXPECT_EQ(model.inputs[0].quantization, (Quantization{{0.5}, {37}}));
  EXPECT_EQ(model.outputs[0].quantization, (Quantization{{1}, {-3}}));
}

TEST(Tflite, FullyConnectedRoundsTwice) {
  File file;
  const int x = file.tensor("x", TensorType::INT8, {4, 1}, {{1}, {0}});
  const int out = file.op(FULLY_CONNECTED, {x, file.constant(Buffer(i8, {1, 1}, {1}), {{1}, {0}}), -1},
                          file.tensor("out", TensorType::INT8, {}, {{4}, {0}}));
  EXPECT_THAT(run(load_model(file.save({x}, {out})), Buffer(i8, {4, 1}, {4, 5, -5, -7})), ElementsAre(1, 2, -1, -2));
}

TEST(Tflite, IntegerWeightsOfAFloatLayerAreDequantised) {
  File file;
  const int x = file.real("x", {1, 2});
  const int out = file.op(FULLY_CONNECTED, {x, file.constant(Buffer(i8, {2, 2}, {1, 2, 3, 4}), {{0.5, 2}, {0, 0}})},
                          file.real("out"));
  const Model model = load_model(file.save({x}, {out}));
  EXPECT_THAT(run(model, Buffer(f32, {1, 2}, {1, 10})), ElementsAre(10.5, 86));
  EXPECT_THAT(model.notes, ElementsAre(HasSubstr("integer weights")));
}

TEST(Tflite, OnlyAConstantMayHaveFourBits) {
  File packing, unpacking;
  const int real = packing.real("real", {4}), packed = unpacking.tensor("packed", TensorType::INT4, {4}, {{1}, {0}});
  for (const std::string& path :
       {packing.save({real}, {packing.op(QUANTIZE, {real}, packing.tensor("out", TensorType::INT4, {4}, {{1}, {0}}))}),
        unpacking.save({packed}, {unpacking.op(DEQUANTIZE, {packed}, unpacking.real("out"))})}) {
    EXPECT_THAT([&] { load_model(path); }, ThrowsMessage<Error>(HasSubstr("INT4")));
  }
}

TEST(Tflite, ABatchOfThreeEqualsThreeBatchesOfOne) {
  for (const int batch : {-1, 1}) {
    File file;
    const std::string path = classifier(file, {batch, 4, 4, 3});
    const Model one = load_model(path), three = load_model(path, {.batch = 3});
    EXPECT_EQ(one.notes.size(), batch < 0);
    EXPECT_THAT(one.notes, Each(HasSubstr("'image' has a free batch dimension, which is taken as 1")));
    EXPECT_TRUE(load_model(path, {.batch = 1}).notes.empty());
    const Buffer images = Buffer::random(f32, {3, 4, 4, 3});
    std::vector<double> expected;
    for (int n = 0; n < 3; ++n) {
      Buffer image(f32, {1, 4, 4, 3});
      for (int i = 0; i < image.size(); ++i) image.set(i, images.get(n * image.size() + i));
      for (double score : run(one, image)) expected.push_back(score);
    }
    EXPECT_EQ(run(three, images), expected);
  }
}

TEST(Tflite, AnyOtherFreeDimensionNeedsAShape) {
  File file;
  const std::string path = classifier(file, {1, -1, -1, 3});
  EXPECT_THAT([&] { load_model(path); },
              ThrowsMessage<Error>(AllOf(HasSubstr("input 'image'"), HasSubstr("--shape image=1x?x?x3"))));
  EXPECT_THAT([&] { load_model(path, {.shapes = {{"image", {1, 4, 4, 3}}, {"photo", {1}}}}); },
              ThrowsMessage<Error>(HasSubstr("no input 'photo'")));
  EXPECT_THAT(load_model(path, {.shapes = {{"image", {1, 2, 8, 3}}}}).pipeline.outputs()[0].shape(), ElementsAre(1, 8));
}

TEST(Tflite, ControlFlowThatMayAssignAVariableIsRefusedEvenIfUnused) {
  File file;
  const int x = file.real("x", {2});
  file.op(VAR_HANDLE, {}, file.tensor("handle", TensorType::RESOURCE));
  file.op(IF, {x}, file.real("unused"));
  const std::string path = file.save({x}, {file.op(NEG, {x}, file.real("y", {2}))});
  EXPECT_THAT([&] { load_model(path); }, ThrowsMessage<Error>(HasSubstr("IF may assign a variable")));
}

TEST(Tflite, AWrongInputIsNamedWithBothShapesOrTypes) {
  File file;
  const Model model = load_model(classifier(file, {1, 4, 4, 3}));
  EXPECT_THAT([&] { run(model, Buffer(f32, {1, 5, 5, 3})); },
              ThrowsMessage<Error>(AllOf(HasSubstr("'image'"), HasSubstr("1x4x4x3"), HasSubstr("1x5x5x3"))));
  EXPECT_THAT([&] { run(model, Buffer(u8, {1, 4, 4, 3})); },
              ThrowsMessage<Error>(AllOf(HasSubstr("'image'"), HasSubstr("f32"), HasSubstr("u8"))));
}

TEST(Tflite, EveryTensorCanBeKept) {
  File file;
  const Model model = load_model(classifier(file, {1, 4, 4, 3}), {.keep_tensors = true});
  std::vector<std::string> outputs;
  for (std::size_t i = 0; i < model.outputs.size(); ++i) {
    outputs.push_back(
        fmt::format("{} {} {}", model.outputs[i].op_index, model.outputs[i].op, model.pipeline.outputs()[i].name()));
  }
  EXPECT_THAT(outputs, ElementsAre("2 SOFTMAX scores", "0 CONV_2D features", "1 RESHAPE flat"));
  EXPECT_EQ(model.own_outputs, 1);
}

// "encode" negates its input. The second signature gives the magnitude, and the square of that.
std::string two_signatures(File& file, const char* second) {
  const int x = file.real("encode_x:0", {2}), code = file.op(NEG, {x}, file.real("call:0"));
  file.signature("encode", {{"x", x}}, {{"code", code}});
  file.end_graph({x}, {code});
  const int image = file.real("image:0", {2}), size = file.op(ABS, {image}, file.real("call_1:0"));
  const int square = file.op(SQUARE, {size}, file.real("call_1:1"));
  file.signature(second, {{"state", image}}, {{"size", size}, {"state", square}});
  return file.save({image}, {size, square});
}

TEST(Tflite, ServingDefaultRunsUnlessAnotherSignatureIsChosen) {
  File file, other;
  const std::string path = two_signatures(file, "serving_default");
  const Buffer input(f32, {2}, {3, -4});
  EXPECT_THAT(run(load_model(path), input), ElementsAre(3, 4));
  EXPECT_THAT(load_model(path).notes,
              ElementsAre(AllOf(HasSubstr("signature 'serving_default'"), HasSubstr("'encode'"))));
  EXPECT_THAT(run(load_model(path, {.signature = "encode"}), input), ElementsAre(-3, 4));
  EXPECT_THAT(
      [&] { load_model(path, {.signature = "decode"}); },
      ThrowsMessage<Error>(AllOf(HasSubstr("no signature 'decode'"), HasSubstr("'encode', 'serving_default'"))));
  EXPECT_THAT(load_model(two_signatures(other, "decode")).notes, ElementsAre(HasSubstr("signature 'encode'")));
}

TEST(Tflite, ASignaturesNamesServeEveryOption) {
  File file;
  const std::string path = two_signatures(file, "serving_default");
  const Model model = load_model(path, {.shapes = {{"state", {3}}}, .outputs = {"state", "size"}});
  EXPECT_THAT(run(model, Buffer(f32, {3}, {1, -2, 3})), ElementsAre(1, 4, 9));
  EXPECT_EQ(model.pipeline.inputs()[0].name(), "image:0");
  EXPECT_THAT(model.inputs[0].aliases, ElementsAre("state"));
  EXPECT_THAT(model.outputs[1].aliases, ElementsAre("size"));
  EXPECT_TRUE(load_model(path, {.constants = {{"state", Buffer(f32, {2})}}}).inputs.empty());
  EXPECT_THAT([&] { load_model(path, {.shapes = {{"state", {3}}, {"image:0", {4}}}}); },
              ThrowsMessage<Error>(HasSubstr("given twice")));
}

TEST(Tflite, InputsWithOneNameGetSuffixes) {
  File file;
  const int a = file.real("in", {1}), b = file.real("in", {1}), c = file.real("in.1", {1});
  const int out = file.op(MUL, {file.op(SUB, {a, b}, file.real("in")), c}, file.real("out"));
  const Pipeline pipeline = load_model(file.save({a, b, c}, {out})).pipeline;
  EXPECT_EQ(pipeline.inputs()[1].name(), "in.2");
  EXPECT_EQ(pipeline.inputs()[2].name(), "in.1");
  EXPECT_EQ(evaluate(pipeline, {{f32, {1}, {5}}, {f32, {1}, {2}}, {f32, {1}, {10}}})[0].get(0), 30);
}

TEST(Tflite, AnIndexOutOfRangeFailsTheRun) {
  for (const BuiltinOperator code : {GATHER, GATHER_ND, EMBEDDING_LOOKUP}) {
    File file;
    const int ids = file.tensor("ids", TensorType::INT32, {1});
    const int table = file.constant(Buffer(f32, {3, 1}, {10, 20, 30}));
    const std::vector inputs = code == EMBEDDING_LOOKUP ? std::vector{ids, table} : std::vector{table, ids};
    const Model model = load_model(file.save({ids}, {file.op(code, inputs, file.real("rows"))}));
    EXPECT_THAT(run(model, Buffer(i32, {1}, {2})), ElementsAre(30));
    for (const double bad : {-1, 3}) {
      EXPECT_THAT([&] { run(model, Buffer(i32, {1}, {bad})); },
                  ThrowsMessage<Error>(HasSubstr(EnumNameBuiltinOperator(code) + std::string(" 'rows' has an index"))));
    }
  }
}

TEST(Tflite, AnIntegerOperandThatTfliteRefusesFailsTheRun) {
  for (const BuiltinOperator code : {DIV, FLOOR_DIV, FLOOR_MOD, POW}) {
    File file;
    const int y = file.tensor("y", TensorType::INT32, {1});
    const int out = file.op(code, {file.constant(Buffer(i32, {1}, {7})), y}, file.tensor("out", TensorType::INT32));
    const Model model = load_model(file.save({y}, {out}));
    EXPECT_THAT(run(model, Buffer(i32, {1}, {1})), ElementsAre(code == FLOOR_MOD ? 0 : 7));
    EXPECT_THAT([&] { run(model, Buffer(i32, {1}, {code == POW ? -1.0 : 0.0})); },
                ThrowsMessage<Error>(HasSubstr(EnumNameBuiltinOperator(code) + std::string(" 'out'"))));
  }
}

// A phone's division may be 2.5 ulp off, which no device here shows.
TEST(Tflite, QuantisingDoesNotDivide) {
  File file;
  const int x = file.real("x", {4});
  const int out = file.op(QUANTIZE, {x}, file.tensor("out", TensorType::INT8, {}, {{0.1F}, {3}}));
  const Model model = load_model(file.save({x}, {out}));
  EXPECT_THAT(to_json({model.pipeline}), Not(HasSubstr("\"div\"")));
  EXPECT_THAT(run(model, Buffer(f32, {4}, {0.25, -0.25, INFINITY, -1e30})), ElementsAre(6, 0, 127, -128));
}

TEST(Tflite, ShapeComputationsFold) {
  File file;
  const int x = file.real("x", {2, 3}), shape = file.op(SHAPE, {x}, file.tensor("shape", TensorType::INT32));
  const int reversed =
      file.op(REVERSE_V2, {shape, file.constant(Buffer(i32, {1}))}, file.tensor("reversed", TensorType::INT32));
  const Pipeline pipeline = load_model(file.save({x}, {file.op(RESHAPE, {x, reversed}, file.real("out"))})).pipeline;
  ASSERT_EQ(pipeline.stages().size(), 1);
  EXPECT_THAT(pipeline.outputs()[0].shape(), ElementsAre(3, 2));
}

TEST(Tflite, OneErrorListsEveryUnsupportedOperatorAndWhereToCut) {
  File file;
  const int x = file.real("x", {4}), rectified = file.op(RELU, {x}, file.real("rectified"));
  const int unique = file.op(TANH, {file.op(UNIQUE, {rectified}, file.real("unique"))}, file.real("squashed"));
  const int boxes = file.op(CUSTOM, {unique}, file.real("boxes"), {}, "FindBoxes");
  const int odd = file.op(ADD, {rectified, x}, file.real("odd"), CreateAddOptions(file.builder, Activation::SIGN_BIT));
  const std::string path = file.save({x}, {boxes, odd});
  EXPECT_THAT([&] { load_model(path); },
              ThrowsMessage<Error>(AllOf(HasSubstr("cannot run: ADD, FindBoxes, UNIQUE"), HasSubstr("SIGN_BIT"),
                                         HasSubstr("cut it with --output 'rectified'"), Not(HasSubstr("TANH")))));
  EXPECT_THAT(run(load_model(path, {.outputs = {"rectified"}}), Buffer(f32, {4}, {-1, 2, -3, 4})),
              ElementsAre(0, 2, 0, 4));
  EXPECT_THAT([&] { load_model(path, {.outputs = {"rect"}}); }, ThrowsMessage<Error>(HasSubstr("it has 'rectified'")));
}

TEST(Tflite, ANewerVersionOfAnOperatorIsRefused) {
  File file;
  file.version = 99;
  const int x = file.real("x", {4});
  const std::string path = file.save({x}, {file.op(RELU, {x}, file.real("out"))});
  EXPECT_THAT([&] { load_model(path); }, ThrowsMessage<Error>(HasSubstr("RELU at 'out': the file has version 99")));
}

TEST(Tflite, ACustomOperatorRunsItsRegisteredDefinition) {
  File file;
  const std::vector<std::uint8_t> gain_of_3{'g', 'a', 'i', 'n', 0, 1, 6, 1, 1, 1, 3, 4, 2, 36, 1};  // as FlexBuffers
  const int x = file.real("x", {2});
  const std::string path = file.save({x}, {file.op(CUSTOM, {x}, file.real("out"), {}, "Amplify", gain_of_3)});
  const auto amplify_by = [](const char* key) -> CustomOperator {
    return [=](const CustomCall& call) {
      const std::int64_t gain = std::get<std::vector<std::int64_t>>(call.attributes.at(key)).at(0);
      return std::vector{elementwise(call.name, call.inputs, [&](const std::vector<Expr>& e) { return e[0] * gain; })};
    };
  };
  EXPECT_THAT(run(load_model(path, {.custom_operators = {{"Amplify", amplify_by("gain")}}}), Buffer(f32, {2}, {1, -2})),
              ElementsAre(3, -6));
  EXPECT_THAT([&] { load_model(path, {.custom_operators = {{"Amplify", amplify_by("volume")}}}); },
              ThrowsMessage<Error>(HasSubstr("lacks an input or an attribute")));
  EXPECT_THAT([&] { load_model(path); }, ThrowsMessage<Error>(HasSubstr("no definition of it is registered")));
}

TEST(Tflite, MediaPipesTransposedConvolutionIsBuiltIn) {
  File file;
  const int x = file.real("x", {1, 1, 2, 1});
  const std::vector<int> inputs{x, file.constant(Buffer(f32, {1, 1, 2, 1}, {1, 10})),
                                file.constant(Buffer(f32, {1}, {0.5}))};
  const int out =
      file.op(CUSTOM, inputs, file.real("out"), {}, "Convolution2DTransposeBias", {1, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0});
  EXPECT_THAT(run(load_model(file.save({x}, {out})), Buffer(f32, {1, 1, 2, 1}, {2, 3})),
              ElementsAre(2.5, 20.5, 3.5, 30.5));
}

TEST(Tflite, ADamagedFileLoadsOrGivesAnError) {
  File file;
  const std::string whole = testing::read_text(classifier(file, {1, 4, 4, 3}));
  EXPECT_THAT([&] { load_model("missing.tflite"); }, ThrowsMessage<Error>(HasSubstr("missing.tflite")));
  EXPECT_THAT([&] { load_model(file.save("")); }, ThrowsMessage<Error>(HasSubstr("it is empty")));
  EXPECT_THAT([&] { load_model(file.save(std::string(64, 'x'))); },
              ThrowsMessage<Error>(HasSubstr("does not start as a TFLite file")));
  EXPECT_THAT([&] { load_model(file.save(whole.substr(0, whole.size() / 2))); },
              ThrowsMessage<Error>(HasSubstr("cut short")));
  int errors = 0;
  for (std::size_t i = 0; i < whole.size(); ++i) {
    for (const int flip : {0x01, 0xff}) {
      std::string bytes = whole;
      bytes[i] = static_cast<char>(bytes[i] ^ flip);
      try {
        load_model(file.save(bytes));
      } catch (const Error&) {
        ++errors;
      }
    }
  }
  EXPECT_GT(errors, 500);
}

}  // namespace
}  // namespace weft::tflite
