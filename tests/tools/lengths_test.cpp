// The commands on pipelines with lengths and state.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "tests/support/system.h"
#include "tools/npy.h"
#include "tools/photo.h"
#include "tools/terminal.h"
#include "weft/ops.h"

namespace weft::tools {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

/// Appends rows of two to its state, and gives the total of the rows that `mask` picks.
Pipeline accumulator() {
  const Extent past{"past", 0, 6}, seq{"seq", 0, 4};
  const Tensor kept = state("kept", f32, {past, 2});
  const Tensor rows = placeholder("rows", f32, {seq, 2}), mask = placeholder("mask", f32, {1, past + seq});
  const Tensor all = concat("all", {kept, rows}, 0);
  const Axis t{"t", past + seq}, c{"c", 2};
  return {"accumulator", {rows, mask}, {compute("total", {c}, sum({t}, all(t, c) * mask(0, t)))}, {}, {{kept, all}}};
}

class Steps : public ::testing::Test {
 protected:
  Steps() {
    write_text(folder / "p.json", to_json({accumulator()}));
    save("rows_0", {f32, {3, 2}, {1, 10, 2, 20, 3, 30}});
    save("mask_0", {f32, {1, 3}, {1, 0, 1}});
    save("rows_1", {f32, {0, 2}});
    save("mask_1", {f32, {3}, {0, 1, 0}});
    save("rows_2", {f32, {2}, {4, 40}});
    save("mask_2", {f32, {1, 4}, {1, 1, 1, 1}});
  }

  void save(const std::string& name, const Buffer& values) const {
    write_text(folder / (name + ".npy"), to_npy(values));
  }
  Buffer saved(const std::string& name) const { return parse_npy(read_text(folder / name), name).values; }

  std::string run(const std::string& arguments, int status = 0) const {
    const testing::ShellResult result =
        testing::shell(fmt::format("cd {} && WEFT_DEVICE=cpu {}/weft {}", testing::shell_word(folder.path()),
                                   testing::shell_word(WEFT_BIN), arguments));
    EXPECT_EQ(result.status, status) << arguments << "\n" << result.output;
    return result.output;
  }

  testing::TemporaryFolder folder;
};

TEST_F(Steps, EachTakesItsLengthsFromItsFilesAndIsChecked) {
  EXPECT_THAT(run("run p.json --steps 3 --input rows_{}.npy --input mask_{}.npy --output-dir out --check"),
              AllOf(HasSubstr("at past=0, seq=3"), HasSubstr("step 2"), HasSubstr("output total"),
                    HasSubstr("state kept, end to end")));
  EXPECT_EQ(saved("out/step_0/output_0.npy"), Buffer(f32, {2}, {4, 40}));
  EXPECT_EQ(saved("out/step_1/output_0.npy"), Buffer(f32, {2}, {2, 20}));
  EXPECT_EQ(saved("out/step_2/output_0.npy"), Buffer(f32, {2}, {10, 100}));
}

TEST_F(Steps, TheKernelsOfTheBandThatRanAreCheckedAtComputedLengthsToo) {
  const Extent n{"n", 1, 512};
  const Tensor x = placeholder("x", f32, {n, 32});
  const Tensor product = matmul("product", x, constant("weights", Buffer::random(f32, {32, 32})));
  const Axis k{"k", n}, c{"c", 32};
  const Axis row{"row", computed_length("count", sum({k}, cast(i32, x(k, 0) > 0)), 512)};
  const Tensor first = compute("first", {row, c}, product(min(row, n - 1), c));
  write_text(folder / "bands.json", to_json({{"bands", {x}, {concat("out", {first, product}, 0)}}}));
  save("x_0", Buffer::random(f32, {1, 32}));
  save("x_1", Buffer::random(f32, {300, 32}));
  const std::string output = run("run bands.json --steps 2 --input x_{}.npy --check");
  const std::size_t second = output.find("step 1");
  EXPECT_THAT(output.substr(0, second), AllOf(HasSubstr("product [n=1]"), HasSubstr("check passed")));
  EXPECT_THAT(output.substr(second), AllOf(Not(HasSubstr("[n=1]")), HasSubstr("all 9600"), HasSubstr("check passed")));
}

TEST_F(Steps, StateMayBeGivenAndMistakesAreNamed) {
  run("compile p.json -o p.weft");
  run("run p.weft --input kept=rows_0.npy --input rows_2.npy --input mask_2.npy --output-dir out");
  EXPECT_EQ(saved("out/output_0.npy"), Buffer(f32, {2}, {10, 100}));
  EXPECT_THAT(run("run p.weft --input rows_0.npy --input mask_2.npy", 2),
              HasSubstr("input 'mask' of 'accumulator' has an extent of 4 on axis 1, but must have 3"));
  EXPECT_THAT(run("run p.weft --input mask_2.npy --input mask_2.npy", 2),
              HasSubstr("input 'rows' takes seq x 2 float32, but 'mask_2.npy' holds 1x4 float32"));
  EXPECT_THAT(run("run p.weft --steps 2 --output-dir out", 2), HasSubstr("an extent of 8"));
  EXPECT_EQ(testing::shell("find " + testing::shell_word(folder / "out") + " -name 'output_*'").output, "");
}

TEST_F(Steps, ReportsGiveTheLengthsAndTheWorkAtThem) {
  EXPECT_THAT(run("inspect p.json"),
              AllOf(HasSubstr("state      kept: past x 2 float32"), HasSubstr("length     seq: from 0 to 4")));
  const auto bench = [&](const std::string& inputs) {
    return nlohmann::json::parse(run("bench p.json --runs 1 --json " + inputs + " 2>/dev/null"));
  };
  const nlohmann::json longest = bench(""), given = bench("--input rows_0.npy --input mask_0.npy");
  EXPECT_EQ(longest["lengths"][1]["value"], 4);
  EXPECT_EQ(given["lengths"][1]["value"], 3);
  EXPECT_EQ(3 * longest["flops"].get<int>(), 4 * given["flops"].get<int>());
  EXPECT_EQ(given["inputs"][0]["extents"][0], "seq");
  const nlohmann::json asked = bench("--dim past=5 --shape rows=1x2");
  EXPECT_EQ(asked["lengths"][0]["value"], 5);
  EXPECT_EQ(asked["lengths"][1]["value"], 1);
  EXPECT_THAT(run("run p.json --dim seq=5", 2), HasSubstr("the length 'seq' is from 0 to 4, not 5"));
  EXPECT_THAT(run("run p.json --dim rows=1", 2), HasSubstr("--dim names no length 'rows'; they are 'past', 'seq'"));
  EXPECT_THAT(run("run p.json --shape rows=1x3", 2), HasSubstr("seq x 2, which is 1x2 in this run"));
}

TEST(Photo, KeepsItsOwnSizeWithinTheRanges) {
  // Three by two pixels, with rows padded to twelve bytes.
  std::string bmp("BM\x4e\0\0\0\0\0\0\0\x36\0\0\0\x28\0\0\0\3\0\0\0\2\0\0\0\1\0\x18\0", 30);
  bmp.resize(0x4e);
  const auto shape_within = [&](const Shape& least, const Shape& most) {
    return read_photo(bmp, "p", {"image", {kDLUInt, 8, 1}, most}, {}, least).values.shape();
  };
  EXPECT_EQ(shape_within({0, 3, 1, 1}, {8, 3, 64, 64}), (Shape{1, 3, 2, 3}));
  EXPECT_EQ(shape_within({5, 1, 3}, {9, 2, 3}), (Shape{5, 2, 3}));
}

}  // namespace
}  // namespace weft::tools
