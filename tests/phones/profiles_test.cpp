// The phones' profiles: their code as clang sees it, their extensions, the self-test, and records tuned on one.
#include <gmock/gmock.h>

#include <filesystem>

#include "autoscheduler/tune/tuner.h"
#include "codegen/plan/module.h"
#include "dsl/error.h"
#include "runtime/executable.h"
#include "tests/phones/network.h"
#include "tests/support/system.h"
#include "tools/self_test.h"
#include "tools/source.h"
#include "tools/terminal.h"
#include "worker/protocol.h"

namespace weft::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

const std::string worker_path = WEFT_BIN "/weft-worker";

void expect_valid_opencl(const Module& module, const Target& target) {
  const TemporaryFolder folder;
  tools::write_text(folder / "kernels.cl", module.source());
  std::string extensions = "-all,+__opencl_c_images,+__opencl_c_int64";
  for (const std::string& extension : target.extensions) extensions += ",+" + extension;
  const ShellResult clang = shell(
      fmt::format("clang-19 -x cl -cl-std=CL{}.{} -target spir -Xclang -cl-ext={} -fsyntax-only {} {}",
                  target.opencl_version / 100, target.opencl_version / 10 % 10, extensions,
                  target.has_extension("cl_arm_integer_dot_product_int8") ? "-Dcl_arm_integer_dot_product_int8" : "",
                  shell_word(folder / "kernels.cl")));
  EXPECT_EQ(clang.status, 0) << module.state().plan.name << " for " << target.name << ":\n" << clang.output;
}

void expect_valid_on_each_phone(const Pipeline& pipeline) {
  for (const char* name : {"adreno-740", "mali-g610", "mali-t760"}) {
    const Target target = Target::named(name);
    Schedule s(pipeline);
    autoschedule(s, target);
    expect_valid_opencl(compile(s, target), target);
  }
}

TEST(Profiles, KernelsAreValidInEachOnesVersionOfOpenClC) {
  for (const Type type : {f32, f16}) expect_valid_on_each_phone(small_network(type));
  const Tensor bytes = placeholder("bytes", i8, {1, 8, 8, 16});
  expect_valid_on_each_phone(
      {"quantized", {bytes}, {conv2d_nhwc("sums", bytes, constant("w", Buffer::random(i8, {3, 3, 16, 16})))}});
}

TEST(Profiles, DefaultSchedulesOfLargeLayersUseSmallGroupsAndNoLocalMemory) {
  const Tensor in = placeholder("in", f32, {1, 56, 56, 64});
  const Tensor wide = conv2d_nhwc("wide", in, constant("w", Buffer::random(f32, {3, 3, 64, 16})));
  const Pipeline layers("layers", {in}, {conv2d_nhwc("out", wide, constant("v", Buffer::random(f32, {1, 1, 16, 64})))});
  for (const char* name : {"adreno-740", "mali-g610", "mali-t760"}) {
    Schedule s(layers);
    autoschedule(s, Target::named(name));
    const Module module = compile(s, Target::named(name));
    for (const runtime::Kernel& kernel : module.state().plan.kernels) {
      EXPECT_EQ(kernel.local_bytes, 0) << name;
      EXPECT_LE(kernel.threads, 128) << name;
    }
  }
}

TEST(Profiles, EveryModelCompilesToValidKernelsForEach) {
  if (std::getenv("WEFT_SLOW_TESTS") == nullptr) GTEST_SKIP() << "takes minutes; set WEFT_SLOW_TESTS=1";
  std::vector<std::string> sources{"zoo:mobilenet_v1", "zoo:mobilenet_v2", "zoo:resnet18", "zoo:squeezenet1_1",
                                   "zoo:unet"};
  if (const char* models = std::getenv("WEFT_MODELS_DIR")) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(models)) {
      if (entry.path().extension() == ".tflite" || entry.path().extension() == ".onnx") sources.push_back(entry.path());
    }
  }
  for (const std::string& source : sources) {
    SCOPED_TRACE(source);
    for (const char* precision : {"f32", "f16"})
      expect_valid_on_each_phone(tools::load_source(source, {.precision = precision}).schedule->pipeline());
  }
}

TEST(Halves, OnlyWhatRoundsTheSameIsComputedInThem) {
  const Target mali = Target::named("mali-t760");
  const Tensor a = placeholder("a", f16, {64}), b = placeholder("b", f16, {64});
  const Axis i{"i", 64};
  const auto compiled = [&](const Expr& body) {
    const Tensor out = compute("out", {i}, body);
    Schedule s(Pipeline("halves", {a, b}, {out}));
    const auto [outer, lane] = s[out].split(i, 4);
    s[out].bind_groups({outer}).vectorize(lane);
    const Module module = compile(s, mali);
    expect_valid_opencl(module, mali);
    return module;
  };
  const Module one_rounding = compiled(max(a(i) + b(i), 0));
  EXPECT_THAT(one_rounding.source(), AllOf(HasSubstr("half4"), Not(HasSubstr("float"))));
  EXPECT_THAT(one_rounding.state().plan.requirements.extensions, ElementsAre("cl_khr_fp16"));
  EXPECT_THAT(compiled(select(a(i) < b(i), -a(i), abs(a(i) * b(i)))).source(), HasSubstr("weft_mul_half4("));
  EXPECT_THAT(compiled(a(i) * b(i) + a(i)).source(),
              AllOf(HasSubstr("convert_half4_rte("), Not(HasSubstr("weft_mul"))));
  EXPECT_THAT(compiled(a(i) / b(i)).source(), HasSubstr("convert_half4_rte("));

  Schedule floats(small_network(f32));
  autoschedule(floats, mali);
  EXPECT_THAT(compile(floats, mali).state().plan.requirements.extensions, IsEmpty());
}

TEST(Replay, FollowsTheArgumentsAndNeedsTheProfilesLeave) {
  const std::shared_ptr<runtime::Context> context = runtime::Context::create();
  if (!context->device().can_replay) GTEST_SKIP() << "needs a driver with command buffers";
  int recordings = 0;
  context->set_log([&](weft_log_level, const std::string& line) { recordings += line.starts_with("recorded"); });
  const Tensor in = placeholder("in", i32, {2});
  const Param gain("gain", i32, 0, 9);
  const Axis i{"i", 2};
  const Tensor scaled = compute("scaled", {i}, in(i)*gain), out = compute("out", {i}, scaled(1 - i));
  Schedule s(Pipeline("swap", {in}, {out}, {gain}));
  for (const Tensor& stage : {scaled, out}) s[stage].bind_groups({i});

  for (const Target& target : {Target{}, Target::of_device()}) {
    runtime::Executable executable(context, compile(s, target).state().plan);
    for (int run = 0; run < 8; ++run) {
      const int input[] = {run, 100};
      int output[2] = {};
      const runtime::Number scalar = std::int64_t{1 + run / 4};
      const DLTensor tensors[] = {host_tensor(executable.plan().inputs[0], input),
                                  host_tensor(executable.plan().outputs[0], output)};
      executable.run({{tensors, 1}, {tensors + 1, 1}, {&scalar, 1}});
      EXPECT_THAT(output, ElementsAre(100 * (1 + run / 4), run * (1 + run / 4)));
    }
    EXPECT_EQ(recordings, target.extensions.empty() ? 0 : 2);
    // Some drivers cannot queue a command buffer while it is still running.
    for (int run = 0; run < 50; ++run) executable.launch_all();
  }
  context->finish();
}

TEST(Replay, ServesWhileTheLengthsStayTheSame) {
  const std::shared_ptr<runtime::Context> context = runtime::Context::create();
  if (!context->device().can_replay) GTEST_SKIP() << "needs a driver with command buffers";
  int recordings = 0;
  context->set_log([&](weft_log_level, const std::string& line) { recordings += line.starts_with("recorded"); });
  const Extent n{"n", 0, 3};
  const Tensor in = placeholder("in", i32, {n});
  const Axis i{"i", n}, one{"one", 1};
  const Tensor doubled = compute("doubled", {i}, in(i) * 2), out = compute("out", {one}, sum({i}, doubled(i)));
  Schedule s(Pipeline("total", {in}, {out}));
  for (const Tensor& stage : {doubled, out}) s[stage].bind_groups(stage.axes());

  runtime::Executable executable(context, compile(s, Target::of_device()).state().plan);
  for (const std::int64_t length : {2, 2, 2, 3, 1, 0, 0, 0, 3}) {
    const int input[] = {1, 2, 3};
    int total = -1;
    const DLTensor tensors[] = {runtime::host_tensor(ir::to_dlpack(i32), {&length, 1}, input),
                                host_tensor(executable.plan().outputs[0], &total)};
    executable.run({{tensors, 1}, {tensors + 1, 1}});
    EXPECT_EQ(total, length * (length + 1));
  }
  EXPECT_EQ(recordings, 2);
}

/// A worker whose kernels store nothing in images.
class BrokenImages : public worker::Carrier {
 public:
  runtime::Bytes exchange(std::span<const std::byte> request, double timeout_seconds) override {
    runtime::Reader reader = worker::message_format.open(request);
    if (reader.read<worker::Command>() != worker::Command::load) return real_->exchange(request, timeout_seconds);
    const auto blobs = reader.read<worker::BlobUpdate>();
    auto load = reader.read<worker::LoadRequest>();
    runtime::Plan plan = runtime::parse_plan(load.plan);
    for (runtime::Kernel& kernel : plan.kernels) {
      if (const auto at = kernel.source.find("write_image"); at != std::string::npos)
        kernel.source.insert(at, "if (0) ");
    }
    load.plan = serialize_plan(plan);
    return real_->exchange(worker::make_message(worker::Command::load, blobs, load), timeout_seconds);
  }

 private:
  std::unique_ptr<Carrier> real_ = worker::child_process({worker_path})();
};

TEST(SelfTest, TurnsOffWhatFailsAndKeepsTheRest) {
  worker::Client client([] { return std::make_unique<BrokenImages>(); });
  Target target = Target::of_device();
  const std::vector<std::string> real_extensions = target.extensions;
  target.extensions.emplace_back("cl_qcom_dot_product8");
  target.fast_images = true;
  const tools::SelfTest result = tools::self_test(client, target);
  EXPECT_EQ(result.paths[0].fault, "");
  EXPECT_EQ(result.paths[1].path, "images");
  EXPECT_THAT(result.paths[1].fault, HasSubstr("element"));
  EXPECT_THAT(result.paths, ::testing::Contains(::testing::Field(&tools::PathResult::fault, HasSubstr("cl_qcom_dot"))));
  EXPECT_EQ(result.profile.extensions, real_extensions);
  EXPECT_EQ(std::pair(result.profile.image_width, result.profile.fast_images), std::pair(0, false));
}

TEST(SelfTest, WritesARemoteDevicesProfile) {
  const TemporaryFolder folder;
  const ShellResult result =
      shell(fmt::format("{} devices --self-test --target adreno-740 --remote {} -o {}", shell_word(WEFT_BIN "/weft"),
                        shell_word(shell_word(worker_path)), shell_word(folder / "phone.json")));
  EXPECT_EQ(result.status, 0) << result.output;
  EXPECT_THAT(result.output, HasSubstr("ok    images"));
  const Target profile = Target::from_json(tools::read_text(folder / "phone.json"));
  EXPECT_EQ(std::pair(profile.name, profile.fast_images), std::pair(std::string("adreno-740"), true));
}

/// A worker on this machine's device, which it reports as an Adreno.
class PretendedAdreno : public worker::Carrier {
 public:
  explicit PretendedAdreno(std::string driver) : driver_(std::move(driver)) {}

  runtime::Bytes exchange(std::span<const std::byte> request, double timeout_seconds) override {
    const runtime::Bytes reply = real_->exchange(request, timeout_seconds);
    if (worker::message_format.open(request).read<worker::Command>() != worker::Command::open) return reply;
    runtime::Reader reader = worker::message_format.open(reply);
    const auto failure = reader.read<std::optional<worker::Failure>>();
    auto device = reader.read<runtime::DeviceInfo>();
    device.name = "QUALCOMM Adreno(TM)";
    device.version = "OpenCL 3.0 Adreno(TM) 740";
    device.driver_version = driver_;
    return worker::make_message(failure, device);
  }

 private:
  std::string driver_;
  std::unique_ptr<Carrier> real_ = worker::child_process({worker_path})();
};

TEST(Records, TunedOnAPhoneAllHitForItsNamedProfileAfterADriverUpdate) {
  const Tensor in = placeholder("in", f32, {1, 6, 6, 8});
  const Tensor wide = conv2d_nhwc("wide", in, constant("w", Buffer::random(f32, {3, 3, 8, 16})));
  const Schedule network(Pipeline("pair", {in}, {max_pool2d_nhwc("out", wide, {2, 2})}));
  const TemporaryFolder folder;
  const TuneOptions options{.records = folder / "records.jsonl", .seconds = 0, .trials = 1, .jobs = 1};
  const auto tune_on = [&](const std::string& driver) {
    const worker::Connector connect = [=] { return std::make_unique<PretendedAdreno>(driver); };
    const Target target = ir::target_of(worker::Client(connect).device());
    const auto compile_candidate = [&](const Schedule& candidate) {
      runtime::Plan plan = compile(candidate, target).state().plan;
      EXPECT_THAT(plan.images, Not(IsEmpty()));
      return plan;
    };
    return autoscheduler::tune_with({network}, target, options, {compile_candidate, connect}).trials;
  };
  EXPECT_EQ(tune_on("E031.41"), 2);
  EXPECT_EQ(tune_on("E031.45"), 0);
  Schedule tuned = network;
  EXPECT_NO_THROW(autoschedule(tuned, Target::named("adreno-740"), {options.records, true}));

  // The profile that a self-test writes keeps the name, and may have lost its images.
  Target without_images = Target::named("adreno-740");
  without_images.image_width = 0;
  tuned = network;
  autoschedule(tuned, without_images, {options.records});
  EXPECT_THAT(compile(tuned, without_images).state().plan.images, IsEmpty());
}

}  // namespace
}  // namespace weft::testing
