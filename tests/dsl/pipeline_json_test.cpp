#include <gmock/gmock.h>

#include <cmath>

#include "dsl/ir.h"
#include "tests/fuzz/seeds.h"
#include "weft/pipeline.h"

namespace weft {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

/// Every kind of node.
Pipeline varied() {
  const Tensor a = placeholder("a \"quoted\"", f32, {3, 5}, RowPitch{.axis = 0, .max = 64});
  const Tensor bytes = constant("bytes", Buffer::random(u8, {5}, 1));
  const Tensor halves = constant("halves", Buffer::random(f16, {5}, 2));
  const Param gain{"gain", f32, -INFINITY, 4};
  const Axis y{"y", 3}, x{"x", 5};
  const Expr mixed = select(!(a(y, x) < 0.1) || x % 2 == 0, tanh(a(y, x) * gain), pow(abs(-a(y, x)), 1.5));
  const Tensor inner =
      compute("inner", {y, x}, max(mixed, -INFINITY) + cast(f32, ~bytes(x) >> 1) * cast(f32, halves(x) * 0.1));
  return {"varied",
          {a},
          {compute("total", {y}, sum({x}, inner(y, x))), compute("best", {y}, argmax(x, inner(y, x))),
           compute("odd", {y}, select(y == 0, -0.0, select(y == 1, NAN, INFINITY))),
           compute("large", {}, ~cast(u64, 0) - cast(u64, bytes(0)))},
          {gain}};
}

TEST(PipelineJson, GivesBackTheSamePipelines) {
  const Pipeline original = varied();
  const std::string json = to_json({original, original});
  const std::vector<Pipeline> read = pipelines_from_json(json);
  ASSERT_EQ(read.size(), 2);
  ASSERT_EQ(read[1].stages().size(), original.stages().size());
  for (size_t i = 0; i < original.stages().size(); ++i) {
    EXPECT_EQ(read[1].stages()[i]->body->hash, original.stages()[i]->body->hash) << original.stages()[i].name();
  }
  EXPECT_EQ(read[1].inputs()[0]->pitch->max, 64);
  EXPECT_EQ(read[1].params()[0].min(), -INFINITY);
  const std::vector<Buffer> inputs = random_inputs(original);
  EXPECT_TRUE(evaluate(read[1], inputs, {2}) == evaluate(original, inputs, {2}));
}

TEST(PipelineJson, ASumOfHalvesStillRoundsOnce) {
  const Axis k{"k", 4096};
  const Tensor halves = placeholder("halves", f16, {4096});
  const Pipeline read =
      pipelines_from_json(to_json({{"total", {halves}, {compute("out", {}, sum({k}, halves(k)))}}}))[0];
  EXPECT_EQ(evaluate(read, {Buffer(f16, {4096}, std::vector<double>(4096, 1))})[0].get(0), 4096);
}

TEST(PipelineJson, AReductionOfVersion1KeepsItsMeaning) {
  const auto value_of = [](const std::string& type, const std::string& start) {
    const std::string typed = R"("type":")" + type + "\"";
    const std::string text = R"({"version":1,"pipelines":[{"name":"p","inputs":[0],"params":[],"outputs":[9],"nodes":[
        {"op":"input","name":"x","shape":[3],)" +
                             typed + R"(},{"op":"axis","name":"k","extent":3},
        {"op":"load","tensor":0,"args":[1]},{"op":"constant","value":)" +
                             start + "," + typed + R"(},
        {"op":"partial",)" + typed +
                             R"(},{"op":"partial",)" + typed + R"(},
        {"op":"add","args":[4,5]},
        {"op":"reduction","axes":[1],"values":[2],"identities":[3],"lhs":[4],"rhs":[5],"combined":[6]},
        {"op":"reduce","of":7,"component":0},{"op":"stage","name":"out","axes":[],"value":8}]}]})";
    const Pipeline read = pipelines_from_json(text)[0];
    EXPECT_NO_THROW(pipelines_from_json(to_json({read})));
    return evaluate(read, {Buffer(read.inputs()[0].type(), {3}, {200, 200, 200})})[0].get(0);
  };
  EXPECT_EQ(value_of("u8", "0"), 600 % 256);
  EXPECT_EQ(value_of("f32", "5"), 605);
}

TEST(PipelineJson, KeepsSharingAndTakesLongChains) {
  const Axis i{"i", 2};
  const Tensor input = placeholder("input", i32, {2});
  Expr doubled = input(i);
  for (int n = 0; n < 60; ++n) doubled = doubled + doubled;
  Tensor last = compute("first", {i}, doubled);
  for (int n = 0; n < 5000; ++n) last = compute("next", {i}, last(i));
  EXPECT_EQ(pipelines_from_json(to_json({{"chain", {input}, {last}}}))[0].stages().size(), 5001);
}

TEST(PipelineJson, SaysWhatIsWrongAndWhere) {
  const std::string good = testing::kept_as_seed(to_json({varied()}));
  const std::array<std::string, 3> cases[] = {
      {"\"version\":2", "\"version\":3", "format version 3"},
      {"\"pipelines\"", "\"lines\"", "no list of 'pipelines'"},
      {"\"op\":\"tanh\"", "\"op\":\"tang\"", "of pipeline 'varied': there is no operation 'tang'"},
      {"\"op\":\"tanh\"", "\"op\":\"add\"", "'add' cannot take 1 operands"},
      {"\"op\":\"tanh\"", "\"op\":\"bit_not\"", "takes integers"},
      {"\"extent\":3", "\"extent\":3.5", "in place of an integer"},
      {"\"inputs\":[0]", "\"inputs\":[1]", "node 1, which is of another kind"},
      {"\"tensor\":0", "\"tensor\":9999", "node 9999, which does not come before it"},
      {"\"shape\":[5]", "\"shape\":[5000000]", "5 bytes of data, not 5000000"},
      {"{", "[", "parse error"},
  };
  for (const auto& [from, to, message] : cases) {
    std::string bad = good;
    const size_t at = bad.find(from);
    ASSERT_NE(at, std::string::npos) << from;
    bad.replace(at, from.size(), to);
    EXPECT_THAT([&] { pipelines_from_json(bad); }, ThrowsMessage<Error>(HasSubstr(message)));
  }
}

TEST(PipelineJson, AnyChangedDigitIsReadOrRefused) {
  const std::string good = to_json({varied()});
  int refused = 0;
  for (size_t at = 0; (at = good.find_first_of("0123456789", at + 1)) != std::string::npos;) {
    std::string changed = good;
    changed[at] = static_cast<char>('0' + (good[at] - '0' + 1 + at % 9) % 10);
    try {
      pipelines_from_json(changed);
    } catch (const Error& error) {
      ASSERT_EQ(error.diagnostic().code, "bad-file");
      ++refused;
    }
  }
  EXPECT_GT(refused, 100);
}

}  // namespace
}  // namespace weft
