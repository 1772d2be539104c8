// The loop IR after each pass, against the files in golden/. With WEFT_UPDATE_GOLDEN=1, it writes those files instead.

#include <gmock/gmock.h>

#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>

#include "codegen/plan/pass_texts.h"
#include "weft/compile.h"

namespace weft {
namespace {

void expect_golden(const std::string& name, const Schedule& schedule, const Tensor& root, const Target& target) {
  std::string text;
  std::string previous;
  for (const ir::PassText& after : ir::pass_texts(schedule, root, target)) {
    text += "== " + after.pass + (after.text == previous ? ": the same\n" : "\n" + after.text);
    previous = after.text;
  }
  const std::string path = WEFT_GOLDEN_DIR "/" + name + ".ir";
  if (std::getenv("WEFT_UPDATE_GOLDEN") != nullptr) std::ofstream(path) << text;
  std::stringstream golden;
  golden << std::ifstream(path).rdbuf();
  EXPECT_EQ(text, golden.str()) << "If the change is meant, run this test with WEFT_UPDATE_GOLDEN=1";
}

class Golden : public ::testing::Test {
 protected:
  Axis x{"x", 50}, k{"k", 3}, j{"j", 52};
  Tensor in = placeholder("in", f32, {52});
  Tensor w = constant("w", Buffer::random(f32, {3}));
  Tensor bias = constant("bias", Buffer::random(f32, {50}));
  Tensor p = compute("p", {j}, in(j) * 2);
  Tensor out = compute("out", {x}, sum({k}, p(x + k) * w(k)) + bias(x));
  Schedule s{Pipeline{"example", {in}, {out}}};
};

TEST_F(Golden, LocalTile) {
  const auto [xo, xi] = s[out].split(x, 16);
  s[out].bind_groups({xo}).bind_threads({xi}).unroll({k});
  s[p].compute_at(out, xo);
  expect_golden("local_tile", s, out, Target{});
}

TEST_F(Golden, ReductionAcrossThreads) {
  s[out].bind_groups({x}).bind_threads({k});
  expect_golden("across_threads", s, out, Target{});
}

TEST_F(Golden, VectorsOnACpu) {
  const auto [xo, xi] = s[out].split(x, 8);
  s[out].parallel({xo}).vectorize(xi);
  expect_golden("cpu_vectors", s, out, Target::named("cpu:x86-64"));
}

}  // namespace
}  // namespace weft
