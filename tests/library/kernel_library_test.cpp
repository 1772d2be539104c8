// Generated headers and archives, linked into a C program for this machine and for others.
#include "codegen/llvm/kernel_library.h"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "runtime/error.h"
#include "runtime/files.h"
#include "tests/library/workspace.h"
#include "tests/runtime/growing_plan.h"

namespace weft::codegen {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;
using namespace weft::testing;

/// Writes each of its scalars, one of every size, to its output.
runtime::Plan echo_plan() {
  const auto integer = [](const char* name, DLDataType type, int64_t min, int64_t max) {
    return runtime::ScalarInfo{name, type, min, max};
  };
  runtime::Plan plan{.name = "echo",
                     .outputs = {{"echoed", {kDLInt, 64, 1}, {7}}},
                     .scalars = {integer("a", runtime::bool_type, 0, 1),
                                 integer("b", {kDLInt, 8, 1}, -128, 127),
                                 integer("c", {kDLUInt, 16, 1}, 0, 65535),
                                 integer("d", {kDLInt, 64, 1}, INT64_MIN, 0),
                                 {"e", {kDLFloat, 32, 1}, 0.0, 4.0},
                                 integer("f", {kDLInt, 32, 1}, INT32_MIN, 0),
                                 integer("g", {kDLUInt, 64, 1}, 0, -1)},
                     .kernels = {{"echo", R"(
__kernel void echo(uchar a, char b, ushort c, long d, float e, int f, ulong g, __global long* out) {
  out[0] = a; out[1] = b; out[2] = c; out[3] = d; out[4] = (int)(e * 10); out[5] = f; out[6] = g >> 1;
})"}},
                     .launches = {{}}};
  for (uint32_t i = 0; i < plan.scalars.size(); ++i) plan.launches[0].arguments.push_back(runtime::Argument::scalar(i));
  plan.launches[0].arguments.push_back(runtime::Argument::output(0));
  return plan;
}

class KernelLibrary : public Workspace {
 protected:
  void generate(const std::string& host) const { write_kernel_library(plans, {"demo", folder.path(), host}); }

  void build_app(const std::string& flags, const std::string& targets) const {
    succeeds(
        fmt::format("cmake -G Ninja -S {0}/tests/library/app -B . -DWEFT_SOURCE={0} -DKERNELS=\"$PWD\" "
                    "-DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 {1} && ninja {2}",
                    shell_word(WEFT_SOURCE_DIR), flags, targets));
  }

  static void expect_right_answers(const std::string& output, int pointer_bits) {
    EXPECT_THAT(output, HasSubstr(fmt::format(R"(pointer bits: {}
right: 128
status 1: input 'image' of 'sample' is null
status 1: scalar 'gain' of 'sample' must be float32 from 0 to 10, but is 11
status 1: output 'result' of 'sample' must be 4x32 float32, but is 4x32 int32
echo: 1 -7 65535 -9223372036854775808 25 -70000 9223372036854775807
echo is 2x1, totals: 101 102
echo is 2x2, totals: 104 109
status 1: input 'x' of 'growing' has an extent of 5 on axis 1, but 'n' is from 0 to 4
kept: 3 here, 0 in another, 0 after a reset
positive: 2, the last 4
status 1: output 'positive' of 'filtering' has no place for its shape
)",
                                              pointer_bits)));
  }

  /// Cross-compiles the application and the worker, and runs the one and tunes through the other under qemu.
  void run_under_qemu(const std::string& host, const Machine& machine) const {
    if (!machine.is_installed()) GTEST_SKIP() << machine.needs();
    generate(host);
    build_app(machine.cmake_flags(), "app weft-worker");
    expect_right_answers(succeeds(machine.qemu() + "./app"), machine.pointer_bits);

    const std::string remote = " op:matmul,m=4,n=4,k=4 --remote " + shell_word(machine.qemu() + "weft/bin/weft-worker");
    succeeds(shell_word(WEFT_AUTOSCHED) + remote + " --trials 2 --jobs 1 --time 300s -o tuned.jsonl");
    EXPECT_THAT(succeeds(shell_word(WEFT_PROGRAM) + " run" + remote + " --check --strict --schedules tuned.jsonl"),
                HasSubstr("Oclgrind"));
  }

  std::vector<runtime::Plan> plans{sample_plan(), echo_plan(), growing_plan(), filtering_plan()};
};

TEST_F(KernelLibrary, AReleaseProgramIsSmallAndLinksNoCompiler) {
  generate("");
  build_app("-DCMAKE_BUILD_TYPE=Release", "app");
  expect_right_answers(succeeds("./app"), 8 * sizeof(void*));
  EXPECT_THAT(succeeds("ldd app"), AllOf(HasSubstr("libc."), Not(ContainsRegex("LLVM|isl|protobuf|fmt|OpenCL"))));
  succeeds("strip app");
  const size_t bytes = runtime::read_file(folder / "app").size();
  fmt::print("the stripped program has {} bytes\n", bytes);
  EXPECT_LE(bytes, 300'000);
}

TEST_F(KernelLibrary, LinksWithClangAndLibcxxIntoASharedLibraryWith16KbPages) {
  generate("");
  build_app(
      "-DCMAKE_C_COMPILER=clang-19 -DCMAKE_CXX_COMPILER=clang++-19 -DCMAKE_CXX_FLAGS=-stdlib=libc++ "
      "-DCMAKE_SHARED_LINKER_FLAGS=-fuse-ld=lld -DWEFT_WARNINGS_AS_ERRORS=ON",
      "app shared_app");
  expect_right_answers(succeeds("./app"), 8 * sizeof(void*));
  EXPECT_EQ(succeeds("readelf -lW libshared_app.so | awk '/LOAD/ { print $NF }' | uniq"), "0x4000\n");
  EXPECT_THAT(succeeds("readelf -d libshared_app.so"), AllOf(HasSubstr("libc++"), Not(HasSubstr("libstdc++"))));
}

TEST_F(KernelLibrary, RunsInA32BitArmProcess) { run_under_qemu("armv7l-linux-gnueabihf", arm32); }

TEST_F(KernelLibrary, RunsInA64BitArmProcess) { run_under_qemu("aarch64-linux-gnu", arm64); }

TEST_F(KernelLibrary, TheAndroidObjectIsPositionIndependentAndExportsOnlyItsFunctions) {
  plans.resize(2);
  generate("aarch64-linux-android");
  EXPECT_THAT(succeeds("readelf -h libdemo.a"), AllOf(HasSubstr("AArch64"), HasSubstr("ELF64")));
  EXPECT_EQ(
      succeeds("readelf -sW libdemo.a | awk '/GLOBAL/ { print ($7 == \"UND\" ? \"needs\" : \"has\"), $8 }' | sort"),
      "has demo_echo\nhas demo_echo_target\nhas demo_load\nhas demo_sample\nhas demo_sample_target\n"
      "needs weft_stub_call\nneeds weft_stub_load\nneeds weft_stub_target\n");
  // The linker refuses code that is not position-independent here.
  succeeds("ld.lld-19 -shared -z text -z max-page-size=16384 -u demo_sample libdemo.a -o libdemo.so");
  EXPECT_THAT(succeeds("readelf -dW --dyn-syms libdemo.so"),
              AllOf(HasSubstr("demo_sample"), Not(HasSubstr("TEXTREL"))));
}

TEST_F(KernelLibrary, AnyNamesGiveAHeaderThatIsValidCAndCxx) {
  plans.clear();
  for (const char* name : {"assert", "load", "a/b", "a.b", "a b_input_0", "", "t", "9 */ \xc3\xa9\n?\?/"}) {
    plans.push_back(sample_plan());
    plans.back().name = plans.back().outputs[0].name = plans.back().scalars[0].name = name;
    plans.back().inputs = {plans.back().inputs[0], {name, runtime::bool_type, {}}, {name, {kDLFloat, 16, 1}, {1}}};
  }
  write_kernel_library(plans, {"static", folder.path()});
  runtime::Plan growing = growing_plan();
  growing.lengths[0].name = growing.state[0].name = "*/ /* \n?\?/";
  write_kernel_library({&growing, 1}, {"lengths", folder.path()});
  succeeds("cat lengths.h >>static.h");
  const std::string flags =
      " -Wall -Wextra -pedantic -Werror -fsyntax-only -I " + shell_word(WEFT_SOURCE_DIR "/include");
  succeeds("echo '#include \"static.h\"' | cc -x c -std=c99" + flags + " -");
  succeeds("echo '#include \"static.h\"' | c++ -x c++ -std=c++11" + flags + " -");
  EXPECT_EQ(
      succeeds("nm -g --defined-only libstatic.a | awk '/ T / && !/_target$/ { print $3 }' | LC_ALL=C sort | xargs"),
      "static_9 static_a_b static_a_b_2 static_a_b_input_0 static_assert_2 static_load static_load_2 static_t_2 "
      "static_unnamed\n");
}

TEST_F(KernelLibrary, AnUnknownHostIsRefusedAndNothingIsWritten) {
  for (const char* host : {"banana", "x86_64-pc-windows-msvc", "aarch64_be-linux-gnu", "arm-linux"}) {
    EXPECT_THAT([&] { generate(host); },
                ThrowsMessage<runtime::Error>(AllOf(HasSubstr(host), HasSubstr("aarch64-linux-android"))));
  }
  EXPECT_EQ(list_folder(folder.path()).size(), 0);
}

}  // namespace
}  // namespace weft::codegen
