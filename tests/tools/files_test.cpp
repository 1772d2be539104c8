// What the programs may replace or remove, and what they may not.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/support/side_file_model.h"
#include "tests/support/system.h"
#include "tools/npy.h"
#include "tools/terminal.h"
#include "weft/pipeline.h"

namespace weft::tools {
namespace {

using ::testing::HasSubstr;

/// One kernel for each output.
Pipeline multiples(const std::string& name, int outputs) {
  const Tensor x = placeholder("x", f32, {2});
  std::vector<Tensor> stages;
  for (int n = 0; n < outputs; ++n) {
    const Axis i{"i", 2 + n};
    stages.push_back(compute(fmt::format("y{}", n), {i}, x(i % 2) * (n + 2)));
  }
  return {name, {x}, stages};
}

class Files : public ::testing::Test {
 protected:
  Files() {
    write_text(folder / "m.ONNX", testing::side_file_model("w $#.bin"));
    write_text(folder / "w $#.bin", "12345678");
    write_text(folder / "x.npy", to_npy(Buffer(f32, {2}, {1, 2})));
    write_text(folder / "one.json", to_json({multiples("one", 1)}));
    write_text(folder / "three.json", to_json({multiples("three", 3)}));
  }

  std::string run(const std::string& command, int status = 0) const {
    const testing::ShellResult result =
        testing::shell(fmt::format("cd {} && export LC_ALL=C WEFT_DEVICE=cpu PATH={}:$PATH && {{ {}; }}",
                                   testing::shell_word(folder.path()), testing::shell_word(WEFT_BIN), command));
    EXPECT_EQ(result.status, status) << command << "\n" << result.output;
    return result.output;
  }

  void expect_refusal(const std::string& command, const char* reason) const {
    const char* fingerprint = "find . -type f -exec cksum {} + | sort";
    const std::string before = run(fingerprint);
    EXPECT_THAT(run(command, 2), HasSubstr(reason)) << command;
    EXPECT_EQ(run(fingerprint), before) << command;
  }

  std::string files_in(const std::string& name) const { return run("cd " + name + " && find * | sort | tr '\\n' ' '"); }

  testing::TemporaryFolder folder;
};

TEST_F(Files, NoOutputReplacesAnInputUnderAnyName) {
  run("ln -s w*.bin soft.weft && ln w*.bin hard.weft && : >records && weft compile one.json -o plan.weft && "
      "weft devices --json --device cpu >profile && weft run one.json --output-dir out");
  for (const char* command :
       {"weft compile m.ONNX -o m.ONNX", "weft compile f=m.ONNX -o out/../m.ONNX", "weft compile m.ONNX -o w*.bin",
        "weft compile m.ONNX -o soft.weft", "weft compile m.ONNX -o hard.weft",
        "weft compile m.ONNX -o new.weft --depfile m.ONNX", "weft compile plan.weft -o plan.weft",
        "weft compile one.json --schedules records -o records", "weft compile one.json --target profile -o profile",
        "weft inspect one.json --html one.json", "weft inspect m.ONNX --schedules records --html ./records",
        "weft bench m.ONNX --html soft.weft", "weft bench one.json --input x=x.npy --html x.npy",
        "weft bench one.json --input /dev/stdin --html x.npy <x.npy",
        "weft devices --self-test --target ./profile -o profile",
        "weft run one.json --input out/output_0.npy --output-dir out", "autosched m.ONNX -o hard.weft",
        "autosched one.json --target profile -o profile --compact"}) {
    expect_refusal(command, "an input of this command");
  }
}

TEST_F(Files, ALibraryReplacesOnlyAnEarlierLibrary) {
  const std::string compile = "weft compile --library src --name demo ";
  run(compile + "one.json && " + compile + "three.json && grep -q demo_three src/demo.h");
  run("mv src/demo.h kept.h && echo 'int mine;' >src/demo.h");
  expect_refusal(compile + "one.json", "'src/demo.h', which Weft did not write");
  run("mv kept.h src/demo.h && rm src/libdemo.a && ar rcD src/libdemo.a x.npy");
  expect_refusal(compile + "one.json", "'src/libdemo.a', which Weft did not write");
}

TEST_F(Files, AFolderHoldsOnlyTheLastRunsFilesAndTheUsers) {
  run("weft run three.json --output-dir out && cp out/output_2.npy out/golden.npy && weft run one.json --output-dir "
      "out");
  EXPECT_EQ(files_in("out"), "golden.npy output_0.npy ");
  run("weft run m.ONNX --output-dir out --dump-tensors out && weft run one.json --output-dir out");
  EXPECT_EQ(files_in("out"), "000_y.npy golden.npy output_0.npy tensors.tsv ");
  write_text(folder / "z.onnx", testing::side_file_model("w $#.bin"));
  run("tr y z <z.onnx >renamed.onnx && weft run renamed.onnx --dump-tensors out");
  EXPECT_EQ(files_in("out"), "000_z.npy golden.npy output_0.npy tensors.tsv ");

  run("weft compile one.json three.json --target opencl --emit-cl cl && echo mine >cl/three/notes.cl");
  run("weft compile three.json --target opencl --emit-cl cl && weft compile one.json --emit-cl cl");
  EXPECT_EQ(files_in("cl"), "000_k0_y0.ll three three/notes.cl ");
}

TEST_F(Files, AFailedRunLeavesNoneOfTheLastRunsFiles) {
  const Tensor x = placeholder("x", f32, {2});
  write_text(folder / "failing.json",
             to_json({{"failing", {x}, {compute("y", {}, require(x(0) < 0, x(1), "x is positive"))}}}));
  for (const char* failing : {"m.ONNX --input absent.npy --dump-tensors out", "absent.onnx --dump-tensors out",
                              "m.ONNX --dump-tensors out --labels absent.txt"}) {
    run("weft run m.ONNX --output-dir out --dump-tensors out && cp x.npy out/golden.npy");
    run(std::string("weft run --output-dir out ") + failing, 2);
    EXPECT_EQ(files_in("out"), "golden.npy ") << failing;
  }
  run("weft run three.json --output-dir out --steps 2 && echo an edit >>out/step_1/output_2.npy");
  EXPECT_THAT(run("weft run failing.json --input x.npy --output-dir out", 2), HasSubstr("x is positive"));
  EXPECT_EQ(files_in("out"), "golden.npy step_1 step_1/output_2.npy ");
}

TEST_F(Files, TheLoopIrOfEachPassReplacesOnlyThatOfTheLastRun) {
  run("weft compile three.json --target opencl --emit-ir ir --emit-cl ir && echo mine >ir/notes.ir");
  run("grep -q '^kernel y2' ir/002_k2_y2.00_build_nests.ir && test -f ir/002_k2_y2.cl");
  run("weft compile one.json --target opencl --emit-ir ir && test -f ir/notes.ir && test -f ir/002_k2_y2.cl");
  EXPECT_THAT(files_in("ir"), ::testing::Not(::testing::HasSubstr("002_k2_y2.00")));
  run("echo an edit >>ir/000_k0_y0.00_build_nests.ir && weft compile one.json -o one.weft");
  expect_refusal("weft compile one.json --emit-ir ir", "'ir/000_k0_y0.00_build_nests.ir'");
  expect_refusal("weft compile one.weft --emit-ir other", "already compiled");
}

TEST_F(Files, EachPhaseOfAChainHasItsOwnLoopIr) {
  run("weft compile three.json --target nvidia-h100 --emit-ir ir 2>&1 -o chain.weft | grep -q ': 1 kernel '");
  run("grep -q '^kernel y2' ir/002_k2_y2.00_build_nests.ir");
}

TEST_F(Files, AFileThatWeftDidNotWriteIsNeitherReplacedNorRemoved) {
  const char* foreign = "Weft did not write it";
  run("mkdir out && cp x.npy out/output_0.npy && cp x.npy out/tensors.tsv && cp x.npy out/007_mine.cl");
  expect_refusal("weft run one.json --output-dir out", foreign);
  expect_refusal("weft run m.ONNX --dump-tensors out", foreign);
  expect_refusal("weft compile one.json --emit-cl out", foreign);
  run("ln -sf ../x.npy out/output_0.npy");
  expect_refusal("weft run one.json --output-dir out", foreign);

  run("weft compile three.json --emit-cl cl && echo '; an edit' >>cl/002_k2_y2.ll");
  expect_refusal("weft compile three.json --emit-cl cl", "'cl/002_k2_y2.ll'");
  expect_refusal("weft compile one.json --emit-cl cl", "'cl/002_k2_y2.ll'");
  // Copied without the hidden list, files are still taken if they are to get what they hold.
  run("weft run one.json --output-dir a && mkdir b && cp a/* b && weft run one.json --output-dir b");
}

TEST_F(Files, TheDepfileNamesSideFiles) {
  run("weft compile m.ONNX -o m.weft --depfile m.d");
  EXPECT_EQ(read_text(folder / "m.d"),
            fmt::format("{0}/m.weft: \\\n  {0}/m.ONNX \\\n  {0}/w\\ $$\\#.bin\n", run("printf %s \"$(pwd -P)\"")));
}

TEST_F(Files, CompactingKeepsWhatItDoesNotKnow) {
  const auto record = [](int time, const char* more = "") {
    return fmt::format(R"({{"weft_record":1,"key":"k","target":"t","config":{{}},"us":{},"trace":[]{}}})", time, more);
  };
  const std::string unknown = "# Measured on the bench\r\n{\"owner\":\"lab\"}\n{\"weft_record\":1,\"key\":7}\n" +
                              record(1, ",") + "\n# " + record(8) + "\n";
  const std::string best = record(2, R"(,"note":"cold")") + "\n", torn = record(3).substr(0, 30);
  write_text(folder / "r.jsonl", unknown + record(9) + "\n" + torn + best + torn);
  run("autosched -o r.jsonl --compact");
  EXPECT_EQ(read_text(folder / "r.jsonl"), unknown + best);
}

}  // namespace
}  // namespace weft::tools
