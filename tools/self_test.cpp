#include "tools/self_test.h"

#include <algorithm>

#include "autoscheduler/tune/check.h"
#include "codegen/plan/module.h"
#include "dsl/error.h"
#include "dsl/types.h"
#include "schedules/targets/instructions.h"
#include "weft/autoschedule.h"
#include "weft/ops.h"

namespace weft::tools {
namespace {

constexpr double timeout_seconds = 300;

/// Two convolutions, in f32 and in f16, whose weights and inner tensors go where the target likes them.
Schedule layers(const Target& target) {
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  for (const Type type : {f32, f16}) {
    const std::string suffix = "_" + to_string(type);
    const Tensor input = inputs.emplace_back(placeholder("input" + suffix, type, {1, 5, 6, 8}));
    const auto weights = [&](const std::string& name, const Shape& shape) {
      return constant(name + suffix, Buffer::random(type, shape));
    };
    const Window same{.before = {1, 1}, .after = {1, 1}};
    const Tensor wide = conv2d_nhwc("wide" + suffix, input, weights("filter", {3, 3, 8, 24}), same);
    outputs.push_back(depthwise_conv2d_nhwc("blurred" + suffix, wide, weights("taps", {3, 3, 24, 1}), same));
  }
  Schedule schedule(Pipeline("layers", inputs, outputs));
  autoschedule(schedule, target);
  return schedule;
}

/// Each operation that is done in halves, on vectors and on scalars. The results must be exact.
Schedule half_arithmetic() {
  const Tensor a = placeholder("a", f16, {1022}), b = placeholder("b", f16, {1022});
  const Axis i{"i", 1022};
  // Whole numbers, so that no result is subnormal, and large ones, so that most need rounding.
  const auto scaled = [&](const Tensor& t, int scale) { return cast(f16, round(cast(f32, t(i)) * scale)); };
  const Expr x = scaled(a, 200), y = scaled(b, 100);
  const Expr product = cast(f16, x * y);
  const Tensor out = compute("out", {i}, select(x < y, max(product + x, -abs(y)), min(product - y, 3000)));
  Schedule schedule(Pipeline("half_arithmetic", {a, b}, {out}));
  const auto [outer, lane] = schedule[out].split(i, 4);
  schedule[out].bind_groups({outer}).vectorize(lane);
  return schedule;
}

/// A tensorized matrix product for each pair of types.
Schedule products(const ir::Instruction& instruction) {
  const Intrinsic intrinsic = *instruction.computes;
  const Axis m{"m", 16}, n{"n", 8}, k{"k", 64};
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  for (const auto& [left, right, text] : instruction.forms) {
    const std::string name = to_string(left) + "_" + to_string(right);
    const Tensor a = inputs.emplace_back(placeholder("a_" + name, left, {16, 64}));
    const Tensor b = inputs.emplace_back(placeholder("b_" + name, right, {8, 64}));
    const Type total = is_float(left) ? f32 : i32;
    outputs.push_back(compute(name, {m, n}, sum({k}, cast(total, a(m, k)) * cast(total, b(n, k)))));
  }
  Schedule schedule(Pipeline("products", inputs, outputs));
  for (const Tensor& output : outputs) {
    Stage stage = schedule[output];
    const auto [row, column, mi, ni] = stage.tile(m, n, 2, 2);
    const auto [ko, ki] = stage.split(k, intrinsic == Intrinsic::dot ? 8 : 32);
    stage.bind_threads({row, column}).reorder({ko, ki, mi, ni}).unroll({mi, ni}).tensorize(ki, intrinsic);
  }
  return schedule;
}

class Tester {
 public:
  Tester(worker::Client& client, Target target) : client_(client), result_{.profile = std::move(target)} {}

  SelfTest run() {
    Target& profile = result_.profile;
    if (!passes("buffers", [&] { compare(layers(plain()), plain()); })) return result_;
    if (profile.image_width > 0 && !passes("images", [&] { test_layers(plain()); })) {
      profile.image_width = profile.image_height = 0;
      profile.fast_images = false;
    }
    for (auto list : {&Target::extensions, &Target::intrinsics}) {
      for (const std::string& name : std::vector(profile.*list)) {
        Target alone = plain();
        alone.*list = {name};
        if (const auto test = test_of(name, alone); test && !passes(name, test)) std::erase(profile.*list, name);
      }
    }
    return result_;
  }

 private:
  Target plain() const {
    Target target = result_.profile;
    target.extensions.clear();
    target.intrinsics.clear();
    target.fast_images = false;
    return target;
  }

  std::function<void()> test_of(const std::string& name, const Target& target) {
    if (name == "cl_khr_command_buffer") return [=, this] { test_replay(target); };
    if (name == "cl_khr_fp16") {
      return [=, this] {
        compare(half_arithmetic(), target, true);
        compare(layers(target), target);
        if (target.image_width > 0) test_layers(target);
      };
    }
    const auto instruction = std::ranges::find(ir::instructions(), name, &ir::Instruction::name);
    if (instruction == ir::instructions().end()) return {};
    return [=, this] { compare(products(*instruction), target); };
  }

  void test_layers(Target target) {
    target.fast_images = true;
    compare(layers(target), target);
  }

  // The first of three launches is moved to the end, so only the second run, which is a replay, can be right.
  void test_replay(const Target& target) {
    const Tensor input = placeholder("input", i32, {256});
    const Axis i{"i", 256};
    std::vector<Tensor> stages{input};
    for (const char* name : {"first", "second", "third"})
      stages.push_back(compute(name, {i}, stages.back()(255 - i) * 3 + i));
    Schedule schedule(Pipeline("replay", {input}, {stages.back()}));
    for (const Tensor& stage : schedule.pipeline().stages()) schedule[stage].bind_groups({i});
    runtime::Plan plan = compile(schedule, target).state().plan;
    std::ranges::rotate(plan.launches, plan.launches.begin() + 1);
    compare(schedule.pipeline(), plan, 2, true);
  }

  void compare(const Schedule& schedule, const Target& target, bool exactly = false) {
    compare(schedule.pipeline(), compile(schedule, target).state().plan, 1, exactly);
  }

  void compare(const Pipeline& pipeline, const runtime::Plan& plan, int runs, bool exactly) {
    const std::vector<Buffer> inputs = random_inputs(pipeline);
    worker::Job job;
    for (const Buffer& input : inputs) job.inputs.push_back({autoscheduler::to_blob(input)});
    std::vector<runtime::Blob> expected;
    for (const Buffer& output : evaluate(pipeline, inputs)) expected.push_back(autoscheduler::to_blob(output));

    const worker::PlanId id = client_.load(plan, job, timeout_seconds);
    for (int run = 0; run < runs; ++run) client_.run(id, timeout_seconds);
    const std::vector<worker::Difference> differences = client_.compare(id, expected, timeout_seconds);
    client_.unload(id);
    for (int i = 0; i < std::ssize(differences); ++i) {
      const Tensor& output = pipeline.outputs()[i];
      std::string fault =
          autoscheduler::Tolerance(pipeline, i).judge(differences[i], element_count(output.shape())).fault;
      if (fault.empty() && exactly && differences[i].max_error != 0)
        fault = fmt::format("{} elements are not rounded as they should be", differences[i].unequal);
      if (!fault.empty()) throw std::runtime_error(fmt::format("in '{}', {}", output.name(), fault));
    }
  }

  bool passes(const std::string& path, const std::function<void()>& test) {
    PathResult& result = result_.paths.emplace_back(PathResult{path});
    try {
      test();
    } catch (const std::exception& error) {
      result.fault = error.what();
    }
    return result.fault.empty();
  }

  worker::Client& client_;
  SelfTest result_;
};

}  // namespace

SelfTest self_test(worker::Client& client, const Target& target) { return Tester(client, target).run(); }

}  // namespace weft::tools
