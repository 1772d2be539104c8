// Where the compiler meets the runtime: its types in the runtime's terms, and running a module in this process.

#include <cmath>
#include <map>
#include <mutex>

#include "codegen/plan/module.h"
#include "codegen/runtime_errors.h"
#include "dsl/error.h"
#include "dsl/ir.h"
#include "runtime/argument_checks.h"
#include "runtime/cpu/host.h"
#include "runtime/executable.h"
#include "runtime/timing.h"

namespace weft {
namespace {

/// One for each device, kept until the process ends: making a context takes seconds on some drivers.
std::shared_ptr<runtime::Context> shared_context(std::string_view selector) {
  static std::mutex mutex;
  static std::map<int64_t, std::shared_ptr<runtime::Context>> contexts;
  const runtime::DeviceInfo device = runtime::select_device(selector);
  const int64_t index = is_host_cpu(device) ? -1 : int64_t{device.index};
  const std::lock_guard lock(mutex);
  std::shared_ptr<runtime::Context>& context = contexts[index];
  if (!context) context = runtime::Context::create(selector);
  return context;
}

std::vector<DLTensor> describe(const std::vector<Buffer>& buffers) {
  std::vector<DLTensor> tensors;
  tensors.reserve(buffers.size());
  for (const Buffer& buffer : buffers) {
    tensors.push_back({.data = const_cast<std::byte*>(buffer.bytes().data()),
                       .device = {kDLCPU, 0},
                       .ndim = static_cast<int>(buffer.shape().size()),
                       .dtype = ir::to_dlpack(buffer.type()),
                       .shape = const_cast<int64_t*>(buffer.shape().data())});
  }
  return tensors;
}

std::vector<runtime::Number> to_scalars(const runtime::Plan& plan, const std::vector<double>& params) {
  runtime::check_count(plan, "scalar", plan.scalars.size(), params.size());
  std::vector<runtime::Number> scalars(params.size());
  for (size_t i = 0; i < params.size(); ++i) {
    const Type type = ir::from_dlpack(plan.scalars[i].type).value();
    // What is no value of an integer type stays a double, for the runtime to refuse by name.
    const bool fits = is_float(type) || (params[i] == std::trunc(params[i]) && (params[i] >= 0 || is_signed(type)));
    scalars[i] = fits ? ir::to_number(type, params[i]) : runtime::Number{params[i]};
  }
  return scalars;
}

}  // namespace

namespace ir {

DLDataType to_dlpack(Type type) {
  if (type == boolean) return runtime::bool_type;
  const DLDataTypeCode code = is_float(type) ? kDLFloat : is_signed(type) ? kDLInt : kDLUInt;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(bits_of(type)), 1};
}

std::optional<Type> from_dlpack(DLDataType type) {
  for (const Type ours : {boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, f32}) {
    const DLDataType theirs = to_dlpack(ours);
    if (theirs.code == type.code && theirs.bits == type.bits && type.lanes == 1) return ours;
  }
  return std::nullopt;
}

runtime::Number to_number(Type type, double value) {
  if (is_float(type)) return make_float(type, value)->value.real;
  // Not narrowed to the type itself, which would hide a value that is out of range.
  return make_float(type == u64 ? u64 : i64, value)->value.integer;
}

struct JitState {
  std::shared_ptr<runtime::Context> context;
  std::function<Schedule(const Target&)> schedule_for;  // empty if the schedule is fixed
  Target target;
  std::optional<runtime::Executable> executable;

  explicit JitState(std::string_view device)
      : context(with_weft_errors([&] { return shared_context(device); })), target(target_of(context->device())) {}

  void load(const Module& module) { executable.emplace(context, module.state().plan); }

  /// Only a refused build or launch shows that a kernel has too many threads, so any use may have to schedule again.
  void use(const std::function<void()>& action) {
    with_weft_errors([&] {
      for (;;) {
        try {
          if (!executable) load(compile(schedule_for(target), target));
          return action();
        } catch (const runtime::GroupSizeError& error) {
          if (!schedule_for || error.limit == 0 || error.limit >= target.max_threads) throw;
          target.max_threads = static_cast<int>(error.limit);
          executable.reset();
        }
      }
    });
  }

  std::vector<Buffer> run(const std::vector<Buffer>& inputs, const std::vector<double>& params) {
    std::vector<Buffer> outputs;
    use([&] {
      const runtime::Plan& plan = executable->plan();
      outputs.clear();
      for (const runtime::TensorInfo& output : plan.outputs)
        outputs.emplace_back(from_dlpack(output.type).value(), output.shape);
      executable->run({describe(inputs), describe(outputs), to_scalars(plan, params)});
    });
    return outputs;
  }
};

}  // namespace ir

Target Target::of_device(std::string_view device) {
  return with_weft_errors([&] { return ir::target_of(runtime::select_device(device)); });
}

Jit::Jit(const Module& module, std::string_view device)
    : state_(std::make_shared<ir::JitState>(module.state().plan.is_for_cpu() ? runtime::host_cpu_selector : device)) {
  with_weft_errors([&] { state_->load(module); });
}

Jit::Jit(const Schedule& schedule, std::string_view device)
    : Jit(compile(schedule, Target::of_device(device)), device) {}

Jit::Jit(std::function<Schedule(const Target&)> schedule_for, std::string_view device)
    : state_(std::make_shared<ir::JitState>(device)) {
  state_->schedule_for = std::move(schedule_for);
  state_->use([] {});
}

std::vector<Buffer> Jit::operator()(const std::vector<Buffer>& inputs, const std::vector<double>& params) {
  return state_->run(inputs, params);
}

double Jit::time(const std::vector<Buffer>& inputs, const std::vector<double>& params) {
  // The timed runs write to these.
  const std::vector<Buffer> outputs = state_->run(inputs, params);
  return with_weft_errors([&] { return runtime::median(time_runs(*state_->executable, {.budget_seconds = 1})); });
}

}  // namespace weft
