// Pretrained ONNX networks against ONNX Runtime's outputs.

#include <cstdlib>

#include "models/onnx/model_file.h"
#include "tests/models/reference_files.h"

namespace weft::testing {
namespace {

class PretrainedOnnx : public ::testing::Test {
 protected:
  void SetUp() override {
    const char* models = std::getenv("WEFT_MODELS_DIR");
    if (models == nullptr || *models == 0) GTEST_SKIP() << "WEFT_MODELS_DIR is not set";
    models_ = models;
  }

  void expect_match(const std::string& name, double tolerance) const {
    const std::string folder = models_ + "/" + name;
    const Model model = load_model(folder + "/model.onnx");
    expect_outputs(folder, model, evaluate(model.pipeline, read_inputs(folder, model.pipeline)), tolerance);
  }

  /// Checks the output, and the input of the last softmax, which shows an error that the output would hide.
  void expect_classifier_match(const std::string& name, const std::string& logits, double tolerance) const {
    const std::string folder = models_ + "/" + name;
    const onnx::GraphDef graph = onnx::read_model(folder + "/model.onnx").graph;
    ModelOptions options{.outputs = {graph.outputs[0].name, ""}};
    for (const onnx::NodeDef& node : graph.nodes) {
      if (node.op == "Softmax") options.outputs[1] = node.inputs[0];
    }
    const Pipeline pipeline = load_model(folder + "/model.onnx", options).pipeline;
    const std::vector<Buffer> outputs = evaluate(pipeline, read_inputs(folder, pipeline));
    EXPECT_LE(relative_error(outputs[0], read_npy(folder + "/output_0.npy", pipeline.outputs()[0])), tolerance);
    const Tensor like = placeholder("logits", f32, outputs[1].shape());
    Buffer widened{f32, like.shape()};
    for (std::int64_t i = 0; i < widened.size(); ++i) widened.set(i, outputs[1].get(i));
    EXPECT_LE(relative_error(widened, read_npy(folder + "/" + logits, like)), tolerance);
  }

 private:
  std::string models_;
};

TEST_F(PretrainedOnnx, Mnist) { expect_match("mnist", 1e-4); }
TEST_F(PretrainedOnnx, UltraFace) { expect_match("ultraface_rfb_320", 1e-4); }
// These two references depend on where a runtime rounds.
TEST_F(PretrainedOnnx, SqueezeNetInF16) { expect_classifier_match("squeezenet1.1_fp16", "logits_fp32.npy", 1e-2); }
TEST_F(PretrainedOnnx, SqueezeNetInQdqForm) { expect_classifier_match("squeezenet1.1_qdq", "logits.npy", 1e-2); }

}  // namespace
}  // namespace weft::testing
