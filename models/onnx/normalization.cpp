// Batch, instance, group and layer norm, and their kin. Statistics are taken in f32.

#include "dsl/ops/reduction.h"
#include "models/onnx/operators.h"

namespace weft::onnx {
namespace {

double epsilon_of(Call& call) {
  if (call.integer("stash_type", 1) != 1) unsupported("its attribute 'stash_type' is not float");
  return call.real("epsilon", 1e-5);
}

/// Input `i`, a vector of `count`, lined up with axis 1 of a tensor of `rank`.
ValueId by_channel(Call& call, int i, std::int64_t count, int rank) {
  Shape shape(rank - 1, 1);
  shape[0] = count;
  return reshaped(call, call.input(i), shape);
}

std::int64_t channels_of(Call& call) {
  if (call.rank(0) < 2) unsupported("its input has no channels");
  return fixed("channels", {call.shape(0)[1]})[0];
}

void batch_norm(Call& call) {
  call.ignore({"momentum", "is_test"});
  if (call.flag("training_mode") || call.wants_output(1)) unsupported("it is in training mode");
  const double epsilon = call.real("epsilon", 1e-5);
  const std::vector<ValueId> inputs{call.float_input(0), call.input(1), call.input(2), call.input(3), call.input(4)};
  const bool is_per_channel = call.flag("spatial", true) || call.rank(1) == 1;
  if (is_per_channel && call.rank(0) > 1) return call.yield(inputs, models::BatchNorm{epsilon, 1});
  call.yield(inputs, [epsilon](Name name, Tensors in) {
    return elementwise(name, in, [&](std::vector<Expr> x) {
      for (Expr& operand : x) operand = cast(f32, operand);
      return cast(in[0].type(), (x[0] - x[3]) / sqrt(x[4] + epsilon) * x[1] + x[2]);
    });
  });
}

void instance_norm(Call& call) {
  const std::int64_t channels = channels_of(call);
  const int rank = call.rank(0);
  call.yield({call.input(0), by_channel(call, 1, channels, rank), by_channel(call, 2, channels, rank)},
             [epsilon = epsilon_of(call), rank](Name name, Tensors in) {
               const Tensor values = ops::normalize(name + ".normalized", in[0], axis_range(2, rank), epsilon).values;
               return scale_and_shift(name, values, in[1], in[2], in[0].type());
             });
}

void group_norm(Call& call) {
  const std::int64_t channels = channels_of(call);
  const std::int64_t groups = bounded("num_groups", {call.integer("num_groups")}, 1)[0];
  if (channels % groups != 0) unsupported("it cannot split {} channels into {} groups", channels, groups);
  Extents grouped = call.shape(0);
  grouped[1] = channels / groups;
  grouped.insert(grouped.begin() + 1, groups);
  // Until opset 21 there is one scale and one bias for each group, and from then on for each channel.
  Shape parameters(call.rank(0), 1);
  parameters[0] = groups;
  if (call.opset() >= 21) parameters[1] = channels / groups;
  const std::vector<ValueId> inputs{reshaped(call, call.input(0), grouped), reshaped(call, call.input(1), parameters),
                                    reshaped(call, call.input(2), parameters)};
  const ValueId result = call.step("groups", inputs, [epsilon = epsilon_of(call)](Name name, Tensors in) {
    const Tensor values = ops::normalize(name + ".normalized", in[0], axis_range(2, in[0].rank()), epsilon).values;
    return scale_and_shift(name, values, in[1], in[2], in[0].type());
  });
  call.yield(reshaped(call, result, call.shape(0)));
}

std::vector<int> trailing_axes(Call& call) { return axis_range(call.axis(call.rank(0), -1), call.rank(0)); }

void layer_norm(Call& call) {
  const auto definition = [axes = trailing_axes(call), epsilon = epsilon_of(call)](Name name, Tensors in) {
    const ops::Normalized normalized = ops::normalize(name + ".normalized", in[0], axes, epsilon);
    return std::vector{scale_and_shift(name, normalized.values, in[1], in[2], in[0].type()), normalized.mean,
                       normalized.inverse_deviation};
  };
  const int count = call.wants_output(1) || call.wants_output(2) ? 3 : 1;
  for (const ValueId output :
       call.steps("norm", {call.input(0), call.input(1), call.optional_input(2)}, definition, count)) {
    call.yield(output);
  }
}

Tensor sum_of_powers(Name name, const Tensor& input, const std::vector<int>& axes, int power) {
  return ops::reduce_axes(name + ".sum", input, axes, true, [&](const std::vector<Axis>& r, const Expr& x) {
    return sum(r, power == 1 ? abs(cast(f32, x)) : cast(f32, x) * cast(f32, x));
  });
}

/// Also ONNX Runtime's SimplifiedLayerNormalization, which can give the inverse too.
void import_rms_norm(Call& call) {
  call.ignore({"stash_type"});
  const auto definition = [axes = trailing_axes(call), epsilon = call.real("epsilon", 1e-5)](Name name, Tensors in) {
    const Tensor inverse = ops::inverse_rms(name, in[0], axes, epsilon);
    return std::vector{ops::rescaled_rows(name, in[0], inverse, in[1], in[1].type()), inverse};
  };
  const ValueId scale = call.match().fitted(call.float_input(1), call.shape(0));
  for (const ValueId output : call.steps("norm", {call.float_input(0), scale}, definition, 2)) call.yield(output);
}

void lp_norm(Call& call) {
  const std::int64_t p = call.integer("p", 2);
  if (p != 1 && p != 2) unsupported("its attribute p = {} is not 1 or 2", p);
  call.yield({call.float_input(0)}, [p, axis = call.axis(call.rank(0), -1)](Name name, Tensors in) {
    return ops::zip(name, in[0], sum_of_powers(name, in[0], {axis}, static_cast<int>(p)),
                    [&](const Expr& x, const Expr& total) {
                      return cast(x.type(), select(total == 0, 0, cast(f32, x) / (p == 1 ? total : sqrt(total))));
                    });
  });
}

void mean_variance_norm(Call& call) {
  std::vector<int> axes = call.resolve_axes(call.has("axes") ? call.integers("axes") : Shape{0, 2, 3}, call.rank(0));
  if (axes.empty()) axes = axis_range(0, call.rank(0));
  call.yield({call.input(0)}, [axes, epsilon = call.real("epsilon", 1e-9)](Name name, Tensors in) {
    // This epsilon is added to the deviation, not to the variance.
    const ops::Normalized statistics = ops::normalize(name + ".normalized", in[0], axes, 0);
    return elementwise(name, {in[0], statistics.mean, statistics.inverse_deviation}, [&](const std::vector<Expr>& x) {
      return cast(x[0].type(), (cast(f32, x[0]) - x[1]) / (1 / x[2] + epsilon));
    });
  });
}

void local_response_norm(Call& call) {
  const std::int64_t size = bounded("size", {call.integer("size")}, 1)[0];
  call.yield({call.input(0)}, [size, bias = call.real("bias", 1), alpha = call.real("alpha", 1e-4),
                               beta = call.real("beta", 0.75)](Name name, Tensors in) {
    return ops::local_response_norm(name, in[0], 1, (size - 1) / 2, size / 2, bias, alpha / static_cast<double>(size),
                                    beta);
  });
}

}  // namespace

Tensor scale_and_shift(Name name, const Tensor& values, const Tensor& scale, const Tensor& bias, Type type) {
  std::vector<Tensor> operands{values, scale};
  if (bias.defined()) operands.push_back(bias);
  Tensor result = elementwise(name, operands, [&](const std::vector<Expr>& x) {
    const Expr scaled = x[0] * cast(f32, x[1]);
    return cast(type, bias.defined() ? scaled + cast(f32, x[2]) : scaled);
  });
  if (result.extents() != values.extents()) unsupported("its scale or its bias is larger than its input");
  return result;
}

Operators normalization_operators() {
  return {
      {"BatchNormalization", 6, batch_norm, "inference only"},
      {"InstanceNormalization", 6, instance_norm},
      {"GroupNormalization", 18, group_norm},
      {"LayerNormalization", 1, layer_norm},  // ONNX Runtime's optimiser writes it before opset 17 too
      {"RMSNormalization", 23, import_rms_norm, "statistics are taken in f32"},
      {"SimplifiedLayerNormalization", 1, import_rms_norm},
      {"LpNormalization", 1, lp_norm},
      {"MeanVarianceNormalization", 9, mean_variance_norm},
      {"LRN", 1, local_response_norm},
  };
}

}  // namespace weft::onnx
