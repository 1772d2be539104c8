// Projects outside the checkout that use Weft through CMake.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "runtime/files.h"
#include "tests/library/workspace.h"
#include "tests/support/side_file_model.h"

namespace weft::testing {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr const char* compiling = "Compiling the kernel library";

/// A 640x480 NV21 frame whose central square is the image, which is 224x224 RGB from -1 to 1 at the end of a .npy file.
runtime::Bytes frame_of(const runtime::Bytes& npy) {
  std::vector<float> image(size_t{224} * 224 * 3);
  std::memcpy(image.data(), &npy[npy.size() - image.size() * sizeof(float)], image.size() * sizeof(float));
  runtime::Bytes frame(size_t{640} * 720);
  const auto to_byte = [](double value) { return static_cast<std::byte>(std::clamp(value + 0.5, 0.0, 255.0)); };
  for (size_t y = 0; y < 480; ++y) {
    for (size_t x = 0; x < 480; ++x) {
      const float* rgb = &image[((2 * y + 1) * 112 / 480 * 224 + (2 * x + 1) * 112 / 480) * 3];
      const double luma = 0.299 * rgb[0] + 0.587 * rgb[1] + 0.114 * rgb[2];
      frame[y * 640 + 80 + x] = to_byte(127.5 * (luma + 1));
      const double chroma = x % 2 == 0 ? (rgb[0] - luma) / 1.402 : (rgb[2] - luma) / 1.772;
      frame[(480 + y / 2) * 640 + 80 + x] = to_byte(128 + 127.5 * chroma);
    }
  }
  return frame;
}

class Package : public Workspace {
 protected:
  void copy_project(const std::string& path) const {
    succeeds("cp -r " + shell_word(WEFT_SOURCE_DIR "/" + path) + " project");
  }

  void configure_with_installed(const std::string& flags) const {
    succeeds("cmake --install " + shell_word(WEFT_BINARY_DIR) + " --prefix \"$PWD/first\" && mv first prefix");
    succeeds("cmake -S project -B build -DCMAKE_PREFIX_PATH=\"$PWD/prefix\" " + flags);
  }

  std::string build(const std::string& target = "all") const {
    return succeeds("cmake --build build --target " + target);
  }

  /// With the pretrained model, where it is at hand, the sample must see the parrot.
  std::string camera_flags() {
    const char* models = std::getenv("WEFT_MODELS_DIR");
    if (!models || !*models) return "-G Ninja";
    const std::string model = std::string(models) + "/mobilenet_v1_0.25_224_float/";
    runtime::replace_file(folder / "parrot.nv21", frame_of(runtime::read_file(model + "input_0.npy")));
    has_parrot = true;
    return "-G Ninja -DCAMERA_MODEL=" + shell_word(model + "model.tflite");
  }

  void check_camera() const {
    build("camera");
    EXPECT_THAT(succeeds("ldd build/camera"), Not(ContainsRegex("LLVM|isl|protobuf|fmt|nats")));
    EXPECT_THAT(succeeds(has_parrot ? "build/camera parrot.nv21" : "build/camera"),
                ContainsRegex(has_parrot ? "class 89, score 0\\.[89]" : "class [0-9]+, score 0\\."));
    for (const char* size : {"3840x2160", "321x479"})
      EXPECT_THAT(succeeds(std::string("build/camera ") + size), ContainsRegex("class [0-9]+, score [01]\\."));
  }

  void check_rebuilds(const std::string& generator) const {
    copy_project("tests/library/project");
    configure_with_installed("-G " + shell_word(generator));
    EXPECT_THAT(succeeds("OCL_ICD_VENDORS=\"$PWD/project\" cmake --build build"), HasSubstr(compiling))
        << "with no device";
    EXPECT_EQ(succeeds("build/app"), "39 75\n");
    EXPECT_THAT(build(), Not(HasSubstr(compiling)));

    succeeds("sed -i 's/= 3/= 1/' project/step.h");
    build();
    EXPECT_EQ(succeeds("build/app"), "33 45\n");

    build("small_tune");
    EXPECT_THAT(build(), AllOf(HasSubstr(compiling), HasSubstr("records for 1 of 1"), Not(HasSubstr("miss "))));
    EXPECT_EQ(succeeds("build/app"), "33 45\n");
    EXPECT_THAT(build(), Not(HasSubstr(compiling)));
  }

  /// `small` reads the model through its generator, and `plain` directly.
  void check_side_files(const std::string& generator) const {
    copy_project("tests/library/project");
    const std::string model = side_file_model("side file");
    runtime::replace_file(folder / "project/m.onnx", std::as_bytes(std::span(model)));
    succeeds(
        "printf earliest >'project/side file' && sed -i 's/product=[^ ]*/m.onnx/' project/CMakeLists.txt && "
        "echo 'weft_add_kernel_library(plain MODELS m.onnx)' >>project/CMakeLists.txt");
    configure_with_installed("-G " + shell_word(generator));
    build();
    EXPECT_THAT(build(), Not(HasSubstr(compiling)));
    succeeds("printf freshest >'project/side file'");
    build();
    succeeds(
        "grep -q freshest build/small_weft/library/libsmall.a && grep -q freshest build/plain_weft/library/libplain.a");
    EXPECT_THAT(build(), Not(HasSubstr(compiling)));
    EXPECT_THAT(succeeds("! build/small_weft/small_generator 'project/side file' project/m.onnx"),
                HasSubstr("an input of this command"));
  }

  static bool wants_slow_tests() { return std::getenv("WEFT_SLOW_TESTS") != nullptr; }

  bool has_parrot = false;
};

TEST_F(Package, TheCameraSampleRunsAgainstAnInstalledWeft) {
  copy_project("samples/camera");
  configure_with_installed(camera_flags());
  check_camera();
}

TEST_F(Package, ALessonOfTheTutorialBuildsAgainstAnInstalledWeft) {
  copy_project("samples/tutorial");
  succeeds(
      "echo 'cmake_minimum_required(VERSION 3.25)\nproject(Lesson CXX)\nfind_package(Weft 0.1 REQUIRED)\n"
      "add_executable(lesson 02_diagnostics.cpp)\ntarget_link_libraries(lesson PRIVATE Weft::compiler)' "
      ">project/CMakeLists.txt");
  configure_with_installed("-G Ninja");
  build();
  EXPECT_THAT(succeeds("build/lesson"), HasSubstr("[unbound-stage]"));
}

TEST_F(Package, NinjaRebuildsWhatChangedAndUsesNewRecords) { check_rebuilds("Ninja"); }

TEST_F(Package, MakeRebuildsWhatChangedAndUsesNewRecords) { check_rebuilds("Unix Makefiles"); }

TEST_F(Package, NinjaRebuildsWhenASideFileChanges) { check_side_files("Ninja"); }

TEST_F(Package, MakeRebuildsWhenASideFileChanges) { check_side_files("Unix Makefiles"); }

TEST_F(Package, ABadHandScheduleFailsTheBuildAtItsLine) {
  copy_project("tests/library/project");
  succeeds("sed -i /bind_threads/d project/kernels.cpp");
  configure_with_installed("-G Ninja");
  const ShellResult result = shell("cmake --build " + shell_word(folder / "build"));
  EXPECT_NE(result.status, 0);
  EXPECT_THAT(result.output, ContainsRegex("kernels.cpp:[0-9]+: error: .*'ramp'.*unbound-stage"));
}

TEST_F(Package, OperatorsFromSourcesReachTheModelsWhichKeepTheirQuantisation) {
  const char* models = std::getenv("WEFT_MODELS_DIR");
  if (!models || !*models) GTEST_SKIP() << "needs WEFT_MODELS_DIR";
  copy_project("tests/library/project");
  succeeds("cp " + shell_word(models) + "/mnist/model.onnx " + shell_word(models) +
           "/kws_dscnn_int8/model.tflite project");
  succeeds(
      "sed -i 's/product=[^ ]*/digits=model.onnx words=model.tflite OPTIONS --precision f16/' project/CMakeLists.txt");
  configure_with_installed("-G Ninja");
  build();
  EXPECT_THAT(succeeds("cat build/small_weft/library/small.h"),
              AllOf(HasSubstr("small_words("), HasSubstr("1x12 int8, scale 0.00390625, zero point -128")));
  EXPECT_THAT(succeeds("prefix/bin/weft inspect build/small_weft/small.json --pipeline digits --target opencl --json"),
              HasSubstr("own_relu"));
  succeeds("grep -q '\"f16\"' build/small_weft/small.json");
}

TEST_F(Package, ACrossBuildRunsItsGeneratorHereAndItsKernelsOnArm) {
  if (!arm32.is_installed()) GTEST_SKIP() << arm32.needs();
  copy_project("tests/library/project");
  configure_with_installed("-G Ninja -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 " + arm32.cmake_flags());
  build();
  EXPECT_EQ(succeeds(arm32.qemu() + "build/app"), "39 75\n");
}

TEST_F(Package, TheCameraSampleRunsAgainstAGitUrl) {
  if (!wants_slow_tests()) GTEST_SKIP() << "builds all of Weft again; set WEFT_SLOW_TESTS=1";
  copy_project("samples/camera");
  succeeds(
      fmt::format("cmake -S project -B build -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG= "
                  "-DWEFT_GIT_URL=file://{0} -DWEFT_GIT_TAG=$(git -C {0} rev-parse HEAD) {1}",
                  shell_word(WEFT_SOURCE_DIR), camera_flags()));
  check_camera();
}

}  // namespace
}  // namespace weft::testing
