#include <gmock/gmock.h>

#include "codegen/plan/module.h"

namespace weft {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

runtime::DeviceInfo device_called(const std::string& name, const std::string& version = "OpenCL 3.0") {
  return {.kind = runtime::DeviceKind::gpu,
          .name = name,
          .version = version,
          .opencl_version = 300,
          .opencl_c_version = 120,
          .extensions = {"cl_khr_fp16"},
          .compute_units = 10,
          .max_threads = 1024,
          .max_argument_bytes = 1024,
          .max_constant_arguments = 8,
          .local_bytes = 49152,
          .constant_bytes = 65536,
          .max_image_width = 32768,
          .max_image_height = 32768,
          .rounds_half_to_even = true,
          .compute_capability = name.starts_with("NVIDIA") ? 90U : 0U};
}

TEST(Target, EveryProfileSurvivesJson) {
  for (const Target& target : {Target::named("opencl"), Target::named("adreno-740"), Target::named("mali-g610"),
                               Target::named("mali-t760"), Target::named("nvidia-h100"), Target::of_device()}) {
    EXPECT_EQ(Target::from_json(target.to_json()).to_json(), target.to_json());
  }
  const Target partial = Target::from_json(R"([{"version": 1, "max_threads": 64, "extensions": ["cl_khr_fp16"]}])");
  EXPECT_EQ(std::tuple(partial.max_threads, partial.local_bytes), std::tuple(64, 16384));
  EXPECT_TRUE(partial.has_extension("cl_khr_fp16"));
}

TEST(Target, BadProfilesAndNamesAreExplained) {
  for (const auto& test : {std::pair{"{", "is not JSON"},
                           {"[{}, {}]", "lists 2 devices"},
                           {R"({"version": 3})", "format version 3"},
                           {R"({"max_thread": 64})", "unknown field 'max_thread'"},
                           {R"({"wave_size": 0})", "from 1 to 2147483647 for 'wave_size'"},
                           {R"({"max_threads": 1e3})", "whole number"},
                           {R"({"extensions": "all"})", "wrong kind of value for 'extensions'"},
                           {R"({"opencl_version": 12})", "110, 120, 200 or 300"}}) {
    EXPECT_THAT([&] { Target::from_json(test.first); }, ThrowsMessage<Error>(HasSubstr(test.second)));
  }
  EXPECT_THAT([] { Target::named("adreno"); }, ThrowsMessage<Error>(HasSubstr("opencl, adreno-740")));
}

TEST(Target, ADeviceMapsToItsBuiltInProfileWithinItsOwnLimits) {
  EXPECT_EQ(ir::target_of(device_called("NVIDIA H200")).to_json(), Target::named("nvidia-h100").to_json());
  EXPECT_EQ(ir::target_of(device_called("NVIDIA H100 80GB HBM3")).name, "nvidia-h100");
  EXPECT_EQ(ir::target_of(device_called("Mali-G610 r0p0")).name, "mali-g610");
  EXPECT_EQ(ir::target_of(device_called("QUALCOMM Adreno(TM)", "OpenCL 3.0 Adreno(TM) 730")).name,
            "device-adreno-tm-730");

  EXPECT_TRUE(ir::target_of(device_called("QUALCOMM Adreno(TM) 750")).fast_images);
  EXPECT_EQ(ir::target_of(device_called("Mali-G52 r1p0")).launches_per_flush, 24);

  runtime::DeviceInfo turing = device_called("NVIDIA GeForce RTX 2060");
  turing.compute_capability = 75;
  EXPECT_THAT(ir::target_of(turing).intrinsics, ElementsAre("ptx.dp4a"));

  runtime::DeviceInfo adreno = device_called("QUALCOMM Adreno(TM)", "OpenCL 3.0 Adreno(TM) 740");
  adreno.max_threads = 512;
  const Target target = ir::target_of(adreno);
  EXPECT_EQ(std::tuple(target.name, target.max_threads, target.local_bytes), std::tuple("adreno-740", 512, 32768));
  EXPECT_THAT(target.extensions, ElementsAre("cl_khr_fp16"));
}

}  // namespace
}  // namespace weft
