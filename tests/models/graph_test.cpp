// The graph's passes, the zoo, and the table of operators.

#include "models/graph.h"

#include <gmock/gmock.h>

#include <cmath>
#include <cstdlib>
#include <random>

#include "dsl/ops/movement.h"
#include "dsl/ops/reduction.h"
#include "dsl/ops/support.h"
#include "dsl/ops/window.h"
#include "dsl/traverse.h"
#include "models/passes.h"
#include "models/rejoin.h"
#include "tests/models/reference_files.h"

namespace weft::models {
namespace {

using Inputs = std::vector<Tensor>;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// Builds NCHW networks, as an ONNX file would.
struct Net {
  Graph graph;

  ValueId input(const Shape& shape, Type type = f32) { return graph.add_input(name(), type, shape); }
  ValueId weights(const Shape& shape, Type type = f32) {
    return graph.add_constant(name(), Buffer::random(type, shape, graph.values.size()));
  }
  ValueId node(Operation operation, std::vector<ValueId> inputs) {
    return graph.add("op", 0, std::move(operation), std::move(inputs), {{name()}})[0];
  }
  ValueId unary(ValueId x, const std::function<Tensor(const std::string&, const Tensor&)>& f) {
    return node([f](const std::string& name, const Inputs& in) { return f(name, in[0]); }, {x});
  }
  ValueId relu(ValueId x) {
    return unary(x, [](auto& name, auto& t) { return weft::relu(name, t); });
  }
  ValueId add(ValueId a, ValueId b) {
    return node([](const std::string& name, const Inputs& in) { return weft::add(name, in[0], in[1]); }, {a, b});
  }
  ValueId join(ValueId a, ValueId b) {
    return node([](const std::string& name, const Inputs& in) { return concat(name, in, 1); }, {a, b});
  }
  ValueId conv(ValueId x, std::int64_t filters) {
    const Value image = graph[x];
    return node(
        Convolution{.window = {.before = {1}, .after = {1}}, .channels_first = true, .filter_order = {2, 3, 1, 0}},
        {x, weights({filters, image.shape[1].max(), 3, 3}, image.type), weights({filters}, image.type)});
  }
  ValueId norm(ValueId x) {
    const Shape channels{graph[x].shape[1].max()};
    return node(BatchNorm{2}, {x, weights(channels), weights(channels), weights(channels), weights(channels)});
  }

  Pipeline build(const std::vector<ValueId>& outputs, const ModelOptions& options = {}) {
    graph.outputs = outputs;
    return build_model("net", graph, options).pipeline;
  }

  // Each node as it is defined, with no pass.
  Pipeline as_written() const {
    std::vector<Tensor> tensors, inputs, outputs;
    for (const Value& value : graph.values) tensors.push_back(value.tensor);
    for (const Node& node : graph.nodes) {
      Inputs in;
      for (ValueId id : node.inputs) in.push_back(tensors[id]);
      tensors[node.outputs[0]] = graph.define(node, in)[0];
    }
    for (ValueId id : graph.inputs) inputs.push_back(tensors[id]);
    for (ValueId id : graph.outputs)
      outputs.push_back(ops::map(fmt::format("out{}", outputs.size()), tensors[id], [](const Expr& x) { return x; }));
    return {"written", inputs, outputs};
  }

  void expect_same_as_written(const Pipeline& built, double tolerance = 1e-5) const {
    const std::vector<Buffer> inputs = random_inputs(built), actual = evaluate(built, inputs),
                              expected = evaluate(as_written(), inputs);
    for (std::size_t i = 0; i < expected.size(); ++i)
      EXPECT_LE(relative_error(actual[i], expected[i]), tolerance) << "output " << i;
  }

  std::string name() const { return fmt::format("v{}", graph.values.size()); }
};

// The elements of each stage that is computed at run time and changes the order of its source.
Shape transposed_sizes(const Pipeline& pipeline) {
  const TensorSet fixed = fixed_tensors(pipeline.stages());
  Shape sizes;
  for (const Tensor& stage : pipeline.stages()) {
    const Expr& body = stage->body;
    const bool permutes =
        body->op == ir::Op::load && std::ranges::all_of(body->args, [](const Expr& i) { return i->op == ir::Op::var; });
    if (permutes && !fixed.contains(stage.node()) && !ir::equal(body->args, ir::as_exprs(stage.axes())))
      sizes.push_back(element_count(stage.shape()));
  }
  return sizes;
}

TEST(Layout, OnlyTheEdgesOfANetworkAreTransposed) {
  Net net;
  const ValueId stem = net.relu(net.conv(net.input({1, 3, 6, 6}), 4));
  const ValueId joined = net.join(net.add(stem, net.norm(net.relu(net.conv(stem, 4)))), stem);
  const ValueId pooled =
      net.unary(joined, [](auto& name, auto& x) { return ops::max_pool(name, x, {{2, 2}, {.stride = {2}}, 2}); });
  const Pipeline built = net.build({net.relu(net.conv(pooled, 5))});
  EXPECT_THAT(transposed_sizes(built), ElementsAre(3 * 6 * 6, 5 * 3 * 3));
  EXPECT_THAT(built.stage(net.graph[joined].name).shape(), ElementsAre(1, 6, 6, 8));
  net.expect_same_as_written(built);
}

TEST(Layout, TheSmallerSideOfARegionIsConverted) {
  for (const bool grows : {false, true}) {
    Net net;
    const ValueId resized = net.unary(net.conv(net.input({1, 2, 4, 4}), 3), [=](auto& name, auto& x) {
      return grows ? ops::tile(name, x, {1, 1, 4, 4}) : ops::slice(name, x, {}, {1, 3, 2, 2});
    });
    const Pipeline built = net.build({resized});
    EXPECT_THAT(transposed_sizes(built), ElementsAre(2 * 4 * 4, grows ? 3 * 4 * 4 : 3 * 2 * 2));
    net.expect_same_as_written(built);
  }
}

TEST(Layout, ShufflesNeedNoConversion) {
  Net net;
  const auto shuffle = [&](ValueId x, const Shape& split, const std::vector<int>& order, const Shape& joined) {
    x = net.unary(x, [=](auto& name, auto& t) { return reshape(name, t, split); });
    x = net.unary(x, [=](auto& name, auto& t) { return transpose(name, t, order); });
    return net.unary(x, [=](auto& name, auto& t) { return reshape(name, t, joined); });
  };
  const ValueId channels =
      shuffle(net.conv(net.input({1, 3, 4, 5}), 6), {1, 2, 3, 4, 5}, {0, 2, 1, 3, 4}, {1, 6, 4, 5});
  const ValueId pixels = shuffle(net.conv(channels, 8), {1, 2, 2, 2, 4, 5}, {0, 1, 4, 2, 5, 3}, {1, 2, 8, 10});
  const Pipeline built = net.build({net.conv(pixels, 2)});
  EXPECT_THAT(transposed_sizes(built), ElementsAre(3 * 4 * 5, 2 * 8 * 10));
  net.expect_same_as_written(built);
}

// A node on `x`, which is 2x4x4x4, with a result of that shape.
ValueId random_node(Net& net, ValueId x, ValueId other, std::mt19937& random) {
  std::vector<int> order{0, 1, 2, 3};
  std::shuffle(order.begin() + 1, order.end(), random);
  const int axis = order[1];
  const auto apply = [&](auto f) { return net.unary(x, f); };
  switch (random() % 8) {
    case 0: return net.conv(x, 4);
    case 1: return net.norm(net.conv(x, 4));
    case 2: return net.add(x, other);
    case 3: return apply([=](auto& name, auto& t) { return transpose(name, t, order); });
    case 4: return apply([=](auto& name, auto& t) { return softmax(name, t, axis); });
    case 5: return net.add(other, apply([=](auto& name, auto& t) { return mean(name, t, {0, axis}); }));
    case 6: return net.add(other, apply([=](auto& name, auto& t) { return ops::mean_axes(name, t, {axis, 2}, true); }));
    default:
      return net.unary(net.join(x, other), [](auto& name, auto& t) {
        return reshape(name, ops::slice_axis(name + ".slice", reshape(name + ".flat", t, {2, -1}), 1, 9, 64),
                       {2, 4, 4, 4});
      });
  }
}

TEST(Passes, NoOutputChangesOnGraphsWithBranchesAndMixedRanks) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Net net;
    std::vector<ValueId> values{net.input({2, 4, 4, 4}), net.input({2, 4, 4, 4})};
    const auto any = [&] { return values[random() % values.size()]; };
    for (int i = 0; i < 7; ++i) values.push_back(random_node(net, i % 2 == 0 ? any() : values.back(), any(), random));
    const std::vector<ValueId> outputs{values.back(), any(), any()};
    net.expect_same_as_written(net.build(outputs));
    net.expect_same_as_written(net.build(outputs, {.keep_tensors = true}));
    net.expect_same_as_written(net.build(outputs, {.precision = f16, .keep_tensors = seed % 2 == 0}), 1e-2);
  }
}

TEST(Passes, BatchNormFoldsIntoAConvolutionThatNothingElseReads) {
  Net net;
  const ValueId grouped = net.node(Convolution{{.stride = {2}}, 2, true, true, {2, 3, 0, 1}},
                                   {net.input({1, 4, 3, 3}), net.weights({4, 3, 2, 2})});
  const ValueId conv = net.conv(net.norm(grouped), 2), last = net.norm(conv);
  const auto run_time_stages = [&](const std::vector<ValueId>& outputs) {
    const Pipeline built = net.build(outputs);
    net.expect_same_as_written(built);
    const TensorSet fixed = fixed_tensors(built.stages());
    return std::ranges::count_if(built.stages(), [&](const Tensor& stage) { return !fixed.contains(stage.node()); });
  };
  EXPECT_EQ(run_time_stages({last}), run_time_stages({conv}));
  EXPECT_GT(run_time_stages({last, conv}), run_time_stages({last}));
}

TEST(Passes, OnlySlicesThatMakeUpATensorInOrderAreRejoined) {
  const Tensor x = placeholder("x", f32, {2, 6}), other = placeholder("other", f32, {2, 6});
  const auto slice = [](const Tensor& of, int begin, int size) { return ops::slice_axis("part", of, 1, begin, size); };
  const Tensor head = slice(x, 0, 1), middle = slice(x, 1, 2), tail = slice(x, 3, 3);
  EXPECT_TRUE(rejoin_slices({tail, head, middle, tail, other}, -1) == Inputs({tail, x, other}));
  for (const Inputs& parts : {Inputs{head, middle}, {head, tail, middle}, {head, middle, slice(other, 3, 3)}})
    EXPECT_TRUE(rejoin_slices(parts, 1) == parts);
  EXPECT_TRUE(rejoin_slices({middle, middle}, 0) == Inputs({middle, middle}));
}

TEST(Precision, HalvesAreStoredBetweenOperatorsOnly) {
  Net net;
  const ValueId hidden = net.relu(net.conv(net.input({1, 3, 6, 6}), 4));
  const Pipeline built = net.build({net.conv(hidden, 2)}, {.precision = f16});
  EXPECT_EQ(built.inputs()[0].type(), f32);
  EXPECT_EQ(built.stage(net.graph[hidden].name).type(), f16);
  EXPECT_EQ(built.outputs()[0].type(), f32);
  const Tensor last_sum = built.stage(built.outputs()[0].name() + ".conv.sum");
  for (const Tensor& operand : ir::tensors_read(last_sum->body)) EXPECT_EQ(operand.type(), f16) << operand.name();
  net.expect_same_as_written(built, 1e-3);
}

TEST(Precision, ATensorIsKeptWideByItsNameInTheFile) {
  Net net;
  const ValueId hidden = net.relu(net.conv(net.input({1, 3, 6, 6}), 4)), last = net.conv(hidden, 2);
  const std::string name = net.graph[hidden].name;
  EXPECT_EQ(net.build({last}, {.precision = f16, .keep_f32 = {name}}).stage(name).type(), f32);
  const auto misspell = [&] { net.build({last}, {.precision = f16, .keep_f32 = {"hiden"}}); };
  EXPECT_THAT(misspell, ThrowsMessage<Error>(HasSubstr("no tensor 'hiden' to keep as f32")));
}

TEST(Precision, AHalfModelWidens) {
  Net net;
  const ValueId hidden = net.relu(net.conv(net.input({1, 3, 6, 6}, f16), 4));
  const Pipeline built = net.build({net.conv(hidden, 2)}, {.precision = f32});
  EXPECT_EQ(built.stage(net.graph[hidden].name).type(), f32);
  net.expect_same_as_written(built, 2e-3);
}

TEST(Zoo, NetworksHaveThePublishedWeightCounts) {
  // Each batch norm is folded, and so leaves one bias for a channel where the publications count two parameters.
  const std::pair<const char*, std::int64_t> counts[] = {{"mobilenet_v1", 4231976 - 10944},
                                                         {"mobilenet_v2", 3504872 - 17056},
                                                         {"resnet18", 11689512 - 4800},
                                                         {"squeezenet1_1", 1235496},
                                                         {"unet", 7763041 - 2944}};
  for (const auto& [name, expected] : counts) {
    const Pipeline network = zoo(name, 3, f16);
    std::int64_t count = 0;
    for (const ir::TensorNode* tensor : fixed_tensors(network.stages()))
      count += tensor->data ? tensor->data->size() : 0;
    EXPECT_EQ(count, expected) << name;
    EXPECT_EQ(network.outputs()[0].shape()[0], 3);
    EXPECT_EQ(network.outputs()[0].type(), f16);
  }
  EXPECT_THAT([] { zoo("vgg"); }, ThrowsMessage<Error>(HasSubstr("it has mobilenet_v1, mobilenet_v2")));
}

TEST(Zoo, ActivationsNeitherVanishNorBlowUp) {
  const Pipeline network = zoo("mobilenet_v2");
  const Buffer logits = evaluate({"logits", network.inputs(), {network.stage("logits")}}, random_inputs(network))[0];
  double squares = 0;
  for (std::int64_t i = 0; i < logits.size(); ++i) squares += logits.get(i) * logits.get(i);
  EXPECT_THAT(std::sqrt(squares / static_cast<double>(logits.size())), AllOf(::testing::Gt(0.2), ::testing::Lt(5)));
}

std::string table_of(const std::vector<SupportedOperator>& operators) {
  std::string table = "| Operator | Remarks |\n|---|---|\n";
  for (const SupportedOperator& op : operators) table += fmt::format("| `{}` | {} |\n", op.name, op.remarks);
  return table;
}

TEST(Docs, TheTableOfOperatorsIsCurrent) {
  const std::string page = fmt::format(
      "# Supported operators\n\n[Models](models.md) has the rules that hold for all of them. This page is generated "
      "from the importers by\n"
      "`WEFT_UPDATE_GOLDEN=1 build/tests/bin/models_test --gtest_filter='Docs.*'`.\n\n## TFLite\n\n{}\n## ONNX\n\n{}",
      table_of(tflite_operators()), table_of(onnx_operators()));
  if (std::getenv("WEFT_UPDATE_GOLDEN") != nullptr) std::ofstream(WEFT_OPERATORS_PAGE) << page;
  EXPECT_EQ(testing::read_text(WEFT_OPERATORS_PAGE), page) << "run with WEFT_UPDATE_GOLDEN=1";
}

}  // namespace
}  // namespace weft::models
