// Inlining must not multiply the code of a kernel, which is what the time to prove and compile it follows.

#include <gtest/gtest.h>

#include "dsl/ops/movement.h"
#include "dsl/ops/scalar.h"
#include "dsl/ops/support.h"
#include "weft/autoschedule.h"
#include "weft/compile.h"

namespace weft {
namespace {

int occurrences(const std::string& text, const std::string& word) {
  int count = 0;
  for (std::size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) ++count;
  return count;
}

Module compile_for(const Pipeline& pipeline, const char* name) {
  const Target target = Target::named(name);
  Schedule schedule{pipeline};
  autoschedule(schedule, target);
  return compile(schedule, target);
}

/// The LLVM IR of `pipeline`, whose results are checked.
std::string cpu_code(const Pipeline& pipeline) {
  const Module module = compile_for(pipeline, "cpu");
  const std::vector<Buffer> inputs = random_inputs(pipeline);
  EXPECT_LT(relative_error(Jit{module}(inputs)[0], evaluate(pipeline, inputs)[0]), 1e-5);
  return module.source();
}

TEST(CodeSize, AChainOfMirroredBordersIsCut) {
  const Tensor x = placeholder("x", f32, {8});
  Tensor y = x;
  for (int i = 0; i < 12; ++i) y = ops::pad_border("pad" + std::to_string(i), y, {1}, {1}, ops::Border::reflect);
  const Pipeline pipeline{"mirrors", {x}, {y}};
  EXPECT_EQ(occurrences(compile_for(pipeline, "opencl").source(), "__kernel"), 4);
  cpu_code(pipeline);
}

TEST(CodeSize, AChainThatDoublesItsLoadsIsCut) {
  const Tensor x = placeholder("x", f32, {2});
  Tensor y = x;
  for (int i = 0; i < 12; ++i) y = concat("twice" + std::to_string(i), {y, y}, 0);
  EXPECT_EQ(occurrences(compile_for({"doubling", {x}, {y}}, "opencl").source(), "__kernel"), 2);
}

TEST(CodeSize, AConcatenationUnderAWindowMakesFewBranches) {
  const Tensor a = placeholder("a", f32, {1, 16, 17, 8}), b = placeholder("b", f32, {1, 16, 17, 8});
  const Tensor filter = constant("filter", Buffer::random(f32, {16, 4, 3, 3}));
  for (const std::vector<Tensor>& parts : {std::vector{a, b}, std::vector{a, b, a, b}}) {
    const Tensor y = conv2d_nchw("y", concat("joined", parts, 0), filter, {.before = {1}, .after = {1}}, 4);
    EXPECT_LT(occurrences(cpu_code({"grouped", {a, b}, {y}}), " br "), 1500);
  }
}

TEST(CodeSize, AReluThatKeepsNanStaysOneVectorSelect) {
  const Tensor x = placeholder("x", f32, {6, 4});
  const Tensor padded = pad("padded", x, {{1, 0}, {1, 0}, 1});
  const Tensor y = ops::map("y", padded, [](const Expr& value) { return ops::at_least(value, 0); });
  Schedule schedule{Pipeline{"relu", {x}, {y}}};
  schedule[padded].compute_inline();
  schedule[y].bind_groups({y.axes()[0]}).vectorize(y.axes()[1]);
  EXPECT_EQ(occurrences(compile(schedule, Target::named("opencl")).source(), "select("), 1);
}

}  // namespace
}  // namespace weft
