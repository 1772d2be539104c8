#pragma once

// Whole networks: TFLite and ONNX files, and the zoo. Each becomes one `Pipeline`.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "weft/pipeline.h"

namespace weft {

/// An integer q stands for the real number `scale * (q - zero_point)`.
struct Quantization {
  std::vector<float> scales;              ///< None if not quantised; else one, or one for each position along `axis`.
  std::vector<std::int32_t> zero_points;  ///< One for each scale.
  int axis = 0;

  bool operator==(const Quantization&) const = default;
};

/// One use of a custom operator in a model file.
struct CustomCall {
  /// A single number is a list of one.
  using Attribute = std::variant<std::vector<std::int64_t>, std::vector<double>, std::string>;

  std::string name;            ///< For the stages to make.
  std::vector<Tensor> inputs;  ///< In the file's layout. One that the file leaves out is not `defined`.
  std::vector<Quantization> input_quantization;
  std::vector<Quantization> output_quantization;
  /// ONNX attributes, or TFLite custom options that are a FlexBuffers map.
  std::map<std::string, Attribute> attributes;
  std::vector<std::byte> options;  ///< TFLite custom options, as stored.
};
/// Defines an operator in the DSL, and returns its outputs. It may be called more than once for one use.
using CustomOperator = std::function<std::vector<Tensor>(const CustomCall& call)>;

/// One extent, or any from `min` to `max`, which each call then reads from its inputs.
struct ExtentRange {
  ExtentRange(std::int64_t extent = 0) : min(extent), max(extent) {}
  ExtentRange(std::int64_t min, std::int64_t max) : min(min), max(max) {}

  std::int64_t min;
  std::int64_t max;

  bool operator==(const ExtentRange&) const = default;
};

/// An input as its file declares it.
struct DeclaredInput {
  std::string name;
  std::vector<std::string> aliases;  ///< A signature's names for it.
  Shape shape;                       ///< A free extent is negative.
};

struct ModelOptions {
  /// With f16, floats are halves where that pays and is safe. With f32, none are. Inputs and outputs keep their types.
  std::optional<Type> precision;
  /// The first extent of each input. If not given, a free one is 1.
  std::optional<std::int64_t> batch;
  /// Shapes of inputs, by name.
  std::map<std::string, Shape> shapes;
  /// Inputs to bind as constants, by name. The pipeline does not take them.
  std::map<std::string, Buffer> constants;
  /// Tensors to cut the model at, in place of its own outputs.
  std::vector<std::string> outputs;
  /// Makes every other operator's result an output too, after the model's own.
  bool keep_tensors = false;
  /// Definitions by operator name. They take precedence over Weft's own.
  std::map<std::string, CustomOperator> custom_operators;
  /// Tensors that are never rounded to f16, by name.
  std::vector<std::string> keep_f32;
  /// The TFLite signature to run. If empty, `serving_default` or the only one.
  std::string signature;
  /// As `shapes`, with ranges: `{{"x", {1, {1, 512}, 80}}}`.
  std::map<std::string, std::vector<ExtentRange>> shape_ranges;
  /// Free dimensions of inputs, by the names that an ONNX file gives them.
  std::map<std::string, ExtentRange> dimensions;
  /// Inputs that are state, each with the output that is its next value. The two names may each hold one `*`.
  std::map<std::string, std::string> state;
  /// Is asked, with the inputs that a call takes, if the options above leave a dimension free. Gives the shapes of the
  /// data at hand, by name, from which such dimensions are then fixed.
  std::function<std::map<std::string, Shape>(const std::vector<DeclaredInput>& inputs)> find_shapes;
};

/// What a model file says of a tensor, beyond its name, type and shape.
struct TensorInfo {
  Quantization quantization;
  std::string op;                    ///< The file's name for the operator that computes it, or empty.
  int op_index = -1;                 ///< That operator's position in the file.
  std::vector<std::string> aliases;  ///< A signature's names for it.
};

struct Model {
  /// Named after the file. Its inputs and outputs have the file's names, order, layout and types.
  Pipeline pipeline;
  std::vector<TensorInfo> inputs;   ///< One for each input of `pipeline`.
  std::vector<TensorInfo> outputs;  ///< One for each output of `pipeline`.
  std::size_t own_outputs = 0;      ///< How many outputs come before those that `keep_tensors` adds.
  std::vector<std::string> notes;   ///< Choices that the user should hear of, such as a batch of 1.
  std::vector<std::string> files;   ///< Every file that was read: the model and its side files.
};

/// Reads a TFLite or ONNX file. If Weft cannot run it, one `Error` lists every operator that is to blame.
Model load_model(const std::string& path, const ModelOptions& options = {});

/// A network with seeded weights, on NHWC images: "mobilenet_v1", "mobilenet_v2", "resnet18", "squeezenet1_1" or
/// "unet". `type` is f32 or f16.
Pipeline zoo(std::string_view name, std::int64_t batch = 1, Type type = f32);

}  // namespace weft
