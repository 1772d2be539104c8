#include <gmock/gmock.h>

#include <cmath>

#include "dsl/print.h"
#include "dsl/simplify.h"
#include "weft/pipeline.h"

namespace weft {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

struct Checks : ::testing::Test {
  /// Through JSON and the simplifier, both of which must keep the checks.
  Buffer run(const Expr& body, const std::vector<double>& values) const {
    const Pipeline pipeline("checked", {x}, {compute("out", {i}, ir::simplify(body))});
    return evaluate(pipelines_from_json(to_json({pipeline}))[0], {Buffer(f32, {2}, values)})[0];
  }
  void expect_failure(const Expr& body, const std::vector<double>& values, const char* message) const {
    EXPECT_THAT([&] { run(body, values); }, ThrowsMessage<Error>(HasSubstr(message)));
  }

  Tensor x = placeholder("x", f32, {2});
  Axis i{"i", 2};
};

TEST_F(Checks, ANarrowingFailsOnlyWhereAFiniteValueBecomesInfinite) {
  const Expr half = ir::make_narrowing(x(i), "too large");
  EXPECT_EQ(run(half, {65519, -INFINITY}).get(0), 65504);
  EXPECT_TRUE(std::isnan(run(half, {NAN, INFINITY}).get(0)));
  expect_failure(half, {1, -65520}, "too large");
  expect_failure(ir::make_narrowing(1e5, "a constant"), {1, 1}, "a constant");
  EXPECT_EQ(run(cast(f16, x(i)), {1e5, 1}).get(0), INFINITY);
}

TEST_F(Checks, ARequirementFailsUnlessItsSideIsNotTaken) {
  const Expr checked = require(x(i) >= 0, x(i), "negative");
  EXPECT_EQ(run(checked, {1, 2}).get(1), 2);
  expect_failure(checked, {1, -2}, "negative");
  expect_failure(require(x(i) >= 0, 7, "negative") + 1, {1, -2}, "negative");
  EXPECT_EQ(run(select(i == 0, checked, 5), {1, -2}).get(1), 5);
}

TEST_F(Checks, TheFirstToFailIsNamed) {
  const Expr inner = require(x(i) > 0, x(i), "inner");
  expect_failure(require(x(i) > 1, inner, "outer"), {-1, 2}, "inner");
  expect_failure(require(x(i) > 1, inner, "outer"), {1, 2}, "outer");
}

TEST_F(Checks, MessagesAreInNoFingerprintAndChecksInNoRecordKey) {
  const auto print = [](const Expr& e, bool values) {
    ir::Fingerprint fingerprint(values);
    fingerprint.add(e);
    return fingerprint.text();
  };
  const auto checked = [&](const std::string& name) {
    return ir::make_narrowing(require(x(i) > 0, x(i), name + " is negative"), name);
  };
  EXPECT_EQ(print(checked("a"), true), print(checked("b"), true));
  EXPECT_NE(print(ir::make_narrowing(x(i), "a"), true), print(cast(f16, x(i)), true));
  EXPECT_EQ(print(checked("a"), false), print(cast(f16, x(i)), false));
}

}  // namespace
}  // namespace weft
