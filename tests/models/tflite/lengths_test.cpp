// The cases that lengths.py writes: each is loaded once, with ranges, and called at several sizes.

#include <gmock/gmock.h>

#include <algorithm>
#include <sstream>

#include "dsl/update.h"
#include "tests/models/reference_files.h"
#include "tests/support/system.h"
#include "weft/autoschedule.h"
#include "weft/compile.h"

namespace weft::testing {
namespace {

class TfliteLengths : public ::testing::Test {
 protected:
  void SetUp() override {
    folders_ = list_folder(WEFT_TFLITE_LENGTHS);
    if (folders_.empty()) GTEST_SKIP() << "scripts/test has LiteRT write the cases to " WEFT_TFLITE_LENGTHS;
  }

  /// With the ranges that span the inputs of its calls.
  static Model load(const std::string& folder, int calls) {
    const auto input_path = [&](int call, std::size_t i) { return fmt::format("{}/{}/input_{}.npy", folder, call, i); };
    std::vector<std::string> names;
    const auto first_shapes = [&](const std::vector<DeclaredInput>& inputs) {
      std::map<std::string, Shape> shapes;
      for (std::size_t i = 0; i < inputs.size(); ++i) shapes[inputs[i].name] = npy_shape(input_path(0, i));
      return shapes;
    };
    const Model fixed = load_model(folder + "/model.tflite", {.find_shapes = first_shapes});
    ModelOptions options;
    for (std::size_t i = 0; i < fixed.inputs.size(); ++i) {
      const Tensor& input = fixed.pipeline.inputs()[i];
      std::vector<ExtentRange>& ranges = options.shape_ranges[input.name()];
      ranges.assign(input.shape().begin(), input.shape().end());
      for (int call = 1; call < calls; ++call) {
        const Shape shape = npy_shape(input_path(call, i));
        for (std::size_t d = 0; d < shape.size(); ++d)
          ranges[d] = {std::min(ranges[d].min, shape[d]), std::max(ranges[d].max, shape[d])};
      }
    }
    return load_model(folder + "/model.tflite", options);
  }

  /// `instantiate` gives a function that makes one call after another.
  void expect_reference_outputs(const auto& instantiate) const {
    for (const std::string& folder : folders_) {
      try {
        int steps = 0, calls = 0;
        std::istringstream(read_text(folder + "/about.txt")) >> steps >> calls;
        const Model model = load(folder, calls);
        auto run = instantiate(model.pipeline);
        for (int call = 0; call < calls; ++call) {
          const std::string data = fmt::format("{}/{}", folder, call);
          expect_outputs(data, model, run(read_inputs(data, model.pipeline)), 2e-6, steps);
        }
      } catch (const std::exception& error) {
        ADD_FAILURE() << folder << ": " << error.what();
      }
    }
  }

  std::vector<std::string> folders_;
};

TEST_F(TfliteLengths, TheEvaluatorMatchesTheReferenceKernels) {
  expect_reference_outputs([](const Pipeline& pipeline) {
    return [pipeline, state = std::vector<Buffer>()](const std::vector<Buffer>& inputs) mutable {
      return evaluate(pipeline, inputs, {}, state);
    };
  });
}

TEST_F(TfliteLengths, TheCpuMatchesTheReferenceKernels) {
  expect_reference_outputs([](const Pipeline& pipeline) {
    const Target cpu = Target::named("cpu");
    Schedule schedule{pipeline};
    autoschedule(schedule, cpu);
    return Jit{compile(schedule, cpu)};
  });
}

TEST_F(TfliteLengths, VariablesThatStartAsZerosAreTheOnlyStateAndAreUpdatedInPlace) {
  const Pipeline pipeline = load_model(WEFT_TFLITE_LENGTHS "/variables0/model.tflite").pipeline;
  ASSERT_EQ(pipeline.state().size(), 2);
  const State& cache = pipeline.state()[0];
  EXPECT_EQ(cache.tensor.name(), "cache");
  EXPECT_TRUE(ir::find_window(cache.tensor, cache.next).has_value());
}

}  // namespace
}  // namespace weft::testing
