#include "models/onnx/quantization.h"

#include <algorithm>
#include <cmath>

#include "models/nodes.h"

namespace weft::onnx {
namespace {

std::int64_t count_of(const Graph& graph, ValueId value) {
  return value == no_value ? 1 : element_count(fixed("scale or zero point", graph[value].shape));
}

/// Throws unless the scale and the zero point fit a tensor of `shape`. Returns the axis, counted from the front.
int check(Call& call, const Extents& shape, const Scaling& scaling) {
  int axis = 0;
  for (const ValueId parameter : {scaling.scale, scaling.zero_point}) {
    if (count_of(call.graph(), parameter) == 1) continue;
    axis = call.resolve_axes({scaling.axis}, static_cast<int>(shape.size()))[0];
    Extents expected{shape[axis]};
    if (scaling.block > 0) {
      expected = shape;
      expected[axis] = ir::ceil_quotient(shape[axis], scaling.block);
    }
    if (const models::Value& given = call.graph()[parameter]; given.shape != expected) {
      unsupported("'{}' has the shape {}, where {} is needed", given.name, extents_text(given.shape),
                  extents_text(expected));
    }
  }
  return axis;
}

/// The element of a scale or a zero point, in `type`, that applies at `index`.
Expr parameter_at(const Tensor& parameter, std::vector<Expr> index, int axis, std::int64_t block, Type type,
                  int absent) {
  if (!parameter.defined()) return ops::scalar(type, absent);
  if (element_count(parameter.shape()) == 1) return cast(type, parameter.at(std::vector<Expr>(parameter.rank(), 0)));
  if (block == 0) return cast(type, parameter(index[axis]));
  index[axis] = index[axis] / block;
  return cast(type, parameter.at(index));
}

/// `scaling` as numbers, if it is known when compiling and has no blocks.
std::optional<Quantization> constant_scaling(Call& call, ValueId value, const Scaling& scaling) {
  Graph& graph = call.graph();
  Quantization result{.axis = check(call, graph[value].shape, scaling)};
  const std::int64_t count = std::max(count_of(graph, scaling.scale), count_of(graph, scaling.zero_point));
  const auto varies = [&](ValueId parameter) { return parameter != no_value && !graph[parameter].constant; };
  if (count_of(graph, scaling.scale) == 0 || count_of(graph, scaling.zero_point) == 0) return std::nullopt;
  if (varies(scaling.scale) || varies(scaling.zero_point) || (scaling.block > 0 && count > 1)) return std::nullopt;
  const auto element = [&](ValueId parameter, std::int64_t i, double absent) {
    return parameter == no_value ? absent : graph.data(parameter).get(i % count_of(graph, parameter));
  };
  for (std::int64_t i = 0; i < count; ++i) {
    const double scale = element(scaling.scale, i, 1);
    const double zero_point = element(scaling.zero_point, i, 0);
    if (!(scale > 0) || !std::isfinite(scale) || !(std::abs(zero_point) <= INT32_MAX)) return std::nullopt;
    result.scales.push_back(static_cast<float>(scale));
    result.zero_points.push_back(static_cast<std::int32_t>(zero_point));
  }
  return result;
}

/// Rounds halves to even, and saturates.
Expr to_stored(Type type, const Expr& steps, const Expr& zero_point) { return cast(type, round(steps) + zero_point); }

/// Whether quantising an operator's float inputs gives the same integers as quantising its result.
bool commutes_with_quantizing(const models::Node& node) {
  static const std::set<std::string> movers{
      "Concat",  "DepthToSpace", "Expand",       "Flatten", "Gather",  "GlobalMaxPool", "Identity",  "MaxPool",
      "Reshape", "Slice",        "SpaceToDepth", "Split",   "Squeeze", "Tile",          "Transpose", "Unsqueeze"};
  return movers.contains(node.op) && std::holds_alternative<models::Definition>(node.operation);
}

ValueId quantize_to(Call& call, ValueId real, const Quantization& quantization, const models::Quantize& how) {
  const std::optional<Quantized> source = quantized_source(call.graph(), real);
  if (source && source->quantization == quantization && call.graph()[source->stored].type == how.type) {
    return labelled(call, *source);
  }
  return call.step("quantized", {real}, how, quantization);
}

/// Where `real` only moves dequantised values about, moves the integers instead: that saves a pass over floats, and
/// lets a concatenation be written in place.
std::optional<ValueId> quantize_before_moving(Call& call, ValueId real, const Quantization& quantization,
                                              const models::Quantize& how) {
  Graph& graph = call.graph();
  if (graph[real].producer < 0 || quantization.scales.size() != 1) return std::nullopt;
  const models::Node mover = graph.nodes[graph[real].producer];
  const auto is_real = [&](ValueId input) { return is_float(graph[input].type); };
  const auto is_dequantized = [&](ValueId input) { return !is_real(input) || quantized_source(graph, input); };
  if (!commutes_with_quantizing(mover) || !std::ranges::all_of(mover.inputs, is_dequantized)) return std::nullopt;

  std::vector<ValueId> inputs = mover.inputs;
  for (ValueId& input : inputs) {
    if (is_real(input)) input = quantize_to(call, input, quantization, how);
  }
  return call.step("moved", inputs, mover.operation, quantization);
}

/// The narrowest type that holds a difference of two integers of `type`.
Type difference_type(Type type) { return bits_of(type) == 8 ? i16 : i32; }

}  // namespace

Scaling scaling_at(Call& call, int first, std::int64_t axis) {
  return {call.float_input(first), call.optional_input(first + 1), axis};
}

ValueId quantize(Call& call, ValueId real, const Scaling& scaling, Type fallback) {
  const Type type = scaling.zero_point == no_value ? fallback : call.graph()[scaling.zero_point].type;
  if (!is_integer(type)) unsupported("it cannot quantise to the type {}", to_string(type));
  const std::optional<Quantization> known = constant_scaling(call, real, scaling);
  if (known && is_float(call.graph()[real].type)) {
    const models::Quantize how{.type = type, .precision = scaling.precision};
    const std::optional<ValueId> moved = quantize_before_moving(call, real, *known, how);
    return moved ? *moved : quantize_to(call, real, *known, how);
  }
  const int axis = check(call, call.graph()[real].shape, scaling);
  return call.step("quantized", {real, scaling.scale, scaling.zero_point}, [=](Name name, Tensors in) {
    return ops::generate(name, in[0].extents(), [&](const std::vector<Expr>& index) {
      const Expr steps =
          models::steps_of(in[0].at(index), parameter_at(in[1], index, axis, scaling.block, f32, 1), scaling.precision);
      return to_stored(type, steps, parameter_at(in[2], index, axis, scaling.block, f32, 0));
    });
  });
}

ValueId dequantize(Call& call, ValueId stored, const Scaling& scaling, Type type) {
  Graph& graph = call.graph();
  if (!is_integer(graph[stored].type)) unsupported("it cannot dequantise the type {}", to_string(graph[stored].type));
  if (const std::optional<Quantization> known = constant_scaling(call, stored, scaling)) {
    // The format has no other way to say what the integers of a model's input stand for.
    if (std::ranges::count(graph.inputs, stored) > 0) graph.values[stored].quantization = *known;
    return call.step("real", {stored}, models::Dequantize{*known, type});
  }
  const int axis = check(call, graph[stored].shape, scaling);
  return call.step("real", {stored, scaling.scale, scaling.zero_point}, [=](Name name, Tensors in) {
    return ops::generate(name, in[0].extents(), [&](const std::vector<Expr>& index) {
      const Expr steps = cast(i32, in[0].at(index)) - parameter_at(in[2], index, axis, scaling.block, i32, 0);
      return cast(type, cast(f32, steps) * parameter_at(in[1], index, axis, scaling.block, f32, 1));
    });
  });
}

std::optional<Quantized> quantized_source(const Graph& graph, ValueId real) {
  if (graph[real].producer < 0) return std::nullopt;
  const models::Node& producer = graph.nodes[graph[real].producer];
  const auto* dequantizer = std::get_if<models::Dequantize>(&producer.operation);
  if (!dequantizer || bits_of(graph[producer.inputs[0]].type) != 8) return std::nullopt;
  return Quantized{producer.inputs[0], dequantizer->quantization};
}

ValueId labelled(Call& call, const Quantized& operand) {
  const bool is_labelled = call.graph()[operand.stored].quantization == operand.quantization;
  return is_labelled ? operand.stored : call.alias(operand.stored, operand.quantization);
}

ValueId convolution_operand(Call& call, ValueId stored, const Scaling& scaling) {
  const ValueId difference = centered(call, stored, scaling);  // This also checks the operand.
  if (const auto known = constant_scaling(call, stored, scaling)) return labelled(call, {stored, *known});
  if (difference == stored) return call.alias(stored, {});
  // A convolution sums i16 data in i64.
  return call.step("wide", {difference}, [](Name name, Tensors in) { return ops::convert(name, in[0], i32); });
}

ValueId centered(Call& call, const Quantized& operand) {
  const Quantization& quantization = operand.quantization;
  const std::vector<double> zero_points(quantization.zero_points.begin(), quantization.zero_points.end());
  if (std::ranges::count(zero_points, 0) == std::ssize(zero_points)) return operand.stored;
  return call.step("centered", {operand.stored}, [zero_points, axis = quantization.axis](Name name, Tensors in) {
    const Type type = difference_type(in[0].type());
    return ops::generate(name, in[0].extents(), [&](const std::vector<Expr>& index) {
      return cast(type, in[0].at(index)) - ops::lookup(name + ".zero_points", type, zero_points, index.at(axis));
    });
  });
}

ValueId centered(Call& call, ValueId stored, const Scaling& scaling) {
  const models::Value operand = call.graph()[stored];
  if (!is_integer(operand.type) || bits_of(operand.type) != 8 || operand.shape.empty()) {
    unsupported("it takes arrays of 8-bit integers, not {} {}", extents_text(operand.shape), to_string(operand.type));
  }
  if (const auto known = constant_scaling(call, stored, scaling)) return centered(call, {stored, *known});
  if (scaling.zero_point == no_value) return stored;
  const int axis = check(call, operand.shape, scaling);
  return call.step("centered", {stored, scaling.zero_point}, [axis](Name name, Tensors in) {
    const Type type = difference_type(in[0].type());
    return ops::generate(name, in[0].extents(), [&](const std::vector<Expr>& index) {
      return cast(type, in[0].at(index)) - parameter_at(in[1], index, axis, 0, type, 0);
    });
  });
}

ValueId scale_sums(Call& call, ValueId sums, const Quantized& data, const Quantized& weights, int axis, Type type) {
  const std::vector<float>& weight_scales = weights.quantization.scales;
  std::vector<double> scales(weight_scales.size() == 1 ? 1 : fixed("channels", {call.graph()[sums].shape.at(axis)})[0]);
  for (std::size_t i = 0; i < scales.size(); ++i) {
    scales[i] = data.quantization.scales[0] * weight_scales[i % weight_scales.size()];
  }
  return call.step("real", {sums}, [=](Name name, Tensors in) {
    return ops::generate(name, in[0].extents(), [&](const std::vector<Expr>& index) {
      return cast(type, cast(f32, in[0].at(index)) * ops::lookup(name + ".scales", f32, scales, index[axis]));
    });
  });
}

ValueId requantize_sums(Call& call, ValueId sums, const Scaling& data, const Scaling& weights, const Scaling& result) {
  Graph& graph = call.graph();
  const int data_axis = check(call, graph[sums].shape, data);
  const int weight_axis = check(call, graph[sums].shape, weights);
  if (count_of(graph, result.scale) != 1 || count_of(graph, result.zero_point) != 1) {
    unsupported("its result has more than one scale or zero point");
  }
  const std::optional<Quantization> known = constant_scaling(call, sums, result);
  const Type type = result.zero_point == no_value ? u8 : graph[result.zero_point].type;

  // With constant scales, one multiplier for each channel is worked out here.
  std::vector<double> multipliers;
  const auto of_data = constant_scaling(call, sums, data);
  const auto of_weights = constant_scaling(call, sums, weights);
  if (known && of_data && of_weights && of_data->scales.size() == 1) {
    for (const float scale : of_weights->scales) multipliers.push_back(of_data->scales[0] * scale / known->scales[0]);
  }
  const auto definition = [=](Name name, Tensors in) {
    return ops::generate(name, in[0].extents(), [&](const std::vector<Expr>& index) {
      const auto scale = [&](int i, int axis) { return parameter_at(in[i], index, axis, 0, f32, 1); };
      const Expr multiplier = multipliers.empty() ? scale(1, data_axis) * scale(2, weight_axis) / scale(3, 0)
                                                  : ops::lookup(name + ".multipliers", f32, multipliers,
                                                                index.empty() ? Expr{0} : index[weight_axis]);
      const Expr zero_point =
          known ? ops::scalar(f32, known->zero_points[0]) : parameter_at(in[4], index, 0, 0, f32, 0);
      return to_stored(type, cast(f32, in[0].at(index)) * multiplier, zero_point);
    });
  };
  return call.step("requantized", {sums, data.scale, weights.scale, result.scale, result.zero_point}, definition,
                   known.value_or(Quantization{}));
}

}  // namespace weft::onnx
