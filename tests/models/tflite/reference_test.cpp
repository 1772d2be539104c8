// TFLite models against the reference kernels: the sweep that sweep.py writes, and pretrained networks.

#include <cstdlib>
#include <set>
#include <sstream>

#include "models/graph.h"
#include "tests/models/reference_files.h"
#include "tests/support/system.h"
#include "tests/support/through_json.h"

namespace weft::testing {
namespace {

TEST(TfliteSweep, EveryOperatorMatchesTheReferenceKernels) {
  const std::vector<std::string> folders = list_folder(WEFT_TFLITE_SWEEP);
  if (folders.empty()) GTEST_SKIP() << "scripts/test has LiteRT write the cases to " WEFT_TFLITE_SWEEP;
  std::set<std::string> swept;
  for (const std::string& folder : folders) {
    int steps = 0;
    std::string op;
    std::istringstream(read_text(folder + "/about.txt")) >> steps >> op;
    swept.insert(op);
    try {
      const Model model = load_model(folder + "/model.tflite");
      expect_outputs(folder, model, evaluate(model.pipeline, read_inputs(folder, model.pipeline)), 2e-6, steps);
      EXPECT_TRUE(survives_json(load_model(folder + "/model.tflite", {.precision = f16}).pipeline)) << folder;
    } catch (const std::exception& error) {
      ADD_FAILURE() << folder << ": " << error.what();
    }
  }
  for (const models::SupportedOperator& op : models::tflite_operators()) {
    EXPECT_TRUE(swept.contains(op.name) || op.remarks == "custom operator") << op.name << " has no case";
  }
}

std::uint32_t crc32(std::span<const std::byte> bytes) {
  std::uint32_t crc = ~0U;
  for (std::byte byte : bytes) {
    crc ^= std::to_integer<std::uint32_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (0xEDB88320 * (crc & 1));
  }
  return ~crc;
}

class Pretrained : public ::testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    const char* models = std::getenv("WEFT_MODELS_DIR");
    if (models == nullptr || *models == 0) GTEST_SKIP() << "WEFT_MODELS_DIR is not set";
    folder_ = std::string(models) + "/" + GetParam();
  }

  std::string folder_;
};
using PretrainedFloat = Pretrained;
using PretrainedQuantized = Pretrained;

TEST_P(PretrainedFloat, MatchesItsReference) {
  const Model model = load_model(folder_ + "/model.tflite");
  expect_outputs(folder_, model, evaluate(model.pipeline, read_inputs(folder_, model.pipeline)), 1e-4);
}

TEST_P(PretrainedQuantized, EveryLayerHasTheReferenceBytes) {
  const Model model = load_model(folder_ + "/model.tflite", {.keep_tensors = true});
  const std::vector<Buffer> outputs = evaluate(model.pipeline, read_inputs(folder_, model.pipeline));
  expect_outputs(folder_, model, outputs, 0);
  std::vector<std::string> rows;
  std::istringstream table(read_text(folder_ + "/tensors.tsv"));
  for (std::string row; std::getline(table, row);) rows.push_back(row);
  ASSERT_EQ(outputs.size() + 1, rows.size());
  for (std::size_t i = model.own_outputs; i < outputs.size(); ++i) {
    const std::string& row = rows.at(model.outputs[i].op_index + 1);
    ASSERT_TRUE(row.ends_with(fmt::format("{:08x}", crc32(outputs[i].bytes())))) << row;
  }
}

INSTANTIATE_TEST_SUITE_P(Tflite, PretrainedFloat,
                         ::testing::Values("mobilenet_v1_0.25_224_float", "resnet8_cifar10_float", "blazeface_fp16",
                                           "selfie_segmentation_fp16", "unet_person_float"));
INSTANTIATE_TEST_SUITE_P(Tflite, PretrainedQuantized,
                         ::testing::Values("mobilenet_v1_0.25_128_quant", "mobilenet_v2_1.0_224_quant",
                                           "resnet8_cifar10_int8", "vww_mobilenet_v1_int8", "kws_dscnn_int8",
                                           "unet_portrait_int8"));

}  // namespace
}  // namespace weft::testing
