// Files that users have stored must open in every later release. Each numbered folder holds one small network in every
// format. Never write those again: when a format gets a new version, add a folder.

#include <gtest/gtest.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "codegen/plan/library_file.h"
#include "weft/autoschedule.h"
#include "weft/compile.h"
#include "weft/runtime.hpp"

namespace weft {
namespace {

class StoredFiles : public ::testing::TestWithParam<const char*> {
 protected:
  std::string path(const std::string& name) const { return WEFT_FORMATS "/" + (GetParam() + ("/" + name)); }
  std::string text(const std::string& name) const {
    return (std::ostringstream() << std::ifstream(path(name)).rdbuf()).str();
  }

  double error_of(const Buffer& output) const { return relative_error(output, evaluate(pipeline, inputs)[0]); }

  double error_of(const Schedule& schedule) const { return error_of(Jit(compile(schedule, Target{}))(inputs)[0]); }

  double error_of_plan(const std::string& name) const {
    rt::Model model{rt::Context(), path(name)};
    Buffer output(f32, pipeline.outputs()[0].shape());
    model.run({rt::host_tensor(model.inputs()[0], inputs[0].bytes().data())},
              {rt::host_tensor(model.outputs()[0], output.bytes().data())});
    return error_of(output);
  }

  const Pipeline pipeline = pipelines_from_json(text("pipelines.json")).at(0);
  const std::vector<Buffer> inputs = random_inputs(pipeline);
};

TEST_P(StoredFiles, ThePlanComputesThePipeline) { EXPECT_LT(error_of_plan("plan.weft"), 1e-5); }

TEST_P(StoredFiles, TheCpuPlanDoesToo) {
#ifndef __x86_64__
  GTEST_SKIP() << "it holds x86-64 code";
#endif
  EXPECT_LT(error_of_plan("cpu_plan.weft"), 1e-5);
}

TEST_P(StoredFiles, TheTraceReplays) {
  EXPECT_LT(error_of(Schedule::from_json(pipeline, text("schedule.json"))), 1e-5);
}

TEST_P(StoredFiles, ALibrarysExportKeepsItsSchedule) {
  EXPECT_LT(error_of(codegen::library_from_json(text("library.json")).at(0).schedule.value()), 1e-5);
}

TEST_P(StoredFiles, TheRecordsServeEveryKernel) {
  Schedule schedule(pipeline);
  autoschedule(schedule, Target{}, {.records = path("records.jsonl"), .strict = true});
  EXPECT_LT(error_of(schedule), 1e-5);
}

TEST_P(StoredFiles, TheProfileKeepsEveryField) {
  nlohmann::json stored = nlohmann::json::parse(text("target.json"));
  const nlohmann::json read = nlohmann::json::parse(Target::from_json(text("target.json")).to_json());
  stored.erase("version");
  for (const auto& [field, value] : stored.items()) EXPECT_EQ(read.at(field), value) << field;
}

INSTANTIATE_TEST_SUITE_P(Releases, StoredFiles, ::testing::Values("1"));

}  // namespace
}  // namespace weft
