#include "runtime/executable.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "runtime/argument_checks.h"
#include "runtime/cpu/executable.h"
#include "runtime/opencl/api.h"
#include "runtime/opencl/arena.h"
#include "runtime/opencl/callers_buffer.h"
#include "runtime/opencl/device_checks.h"
#include "runtime/opencl/images.h"
#include "runtime/opencl/program.h"
#include "runtime/opencl/replay.h"
#include "runtime/status_word.h"

namespace weft::runtime {
namespace {

/// One argument of one launch.
struct Use {
  size_t launch;
  cl_uint index;
};

/// An input or an output, and where the kernels find it.
struct TensorSlot {
  Port port;
  std::vector<Use> uses;
  std::vector<Use> pitch_uses;
  Handle<cl_mem> own;  // for data that the kernels cannot use where it lies
  uint64_t own_bytes = 0;

  // The caller's tensor, as last checked.
  void* data = nullptr;
  uint64_t offset = 0;
  Layout layout;
  Footprint footprint;  // empty unless it is on the device
  bool on_device = false;
  bool in_place = false;

  // What the kernels' arguments now hold.
  bool own_is_set = false;
  int32_t pitch_set = -1;

  cl_mem callers_buffer() const { return static_cast<cl_mem>(data); }
  cl_mem buffer() const { return in_place ? callers_buffer() : own.get(); }
  std::byte* host_address() const { return static_cast<std::byte*>(data) + offset; }
  void check(cl_int status, const char* call) const {
    if (status != CL_SUCCESS) throw_driver_error(status, call, port.name());
  }
};

struct ScalarSlot {
  std::vector<Use> uses;
  ScalarBits checked;
  ScalarBits set;
};

}  // namespace

struct Executable::State {
  const OpenCl& cl = opencl();
  std::shared_ptr<Context> context;
  const Driver& driver;
  cl_command_queue queue;
  Plan plan;

  std::map<std::vector<uint32_t>, Handle<cl_mem>> constants;  // by those that each holds
  std::vector<Handle<cl_mem>> images;
  std::vector<uint64_t> arena_sizes;
  std::vector<Handle<cl_mem>> arena;  // one buffer, unless the device allows none so large
  std::vector<TensorSlot> tensors;    // the inputs, then the outputs
  std::vector<ScalarSlot> scalars;
  std::vector<ReadyLaunch> launches;
  std::shared_ptr<StatusWord> status_word;  // if the plan has checks
  uint32_t checks_prepared = 0;
  bool is_bound = false;

  // A recording holds its arguments, so one is made only once they have stayed the same from one run to the next.
  bool may_replay = plan.may_replay && context->device().can_replay && plan.launches.size() > 1;
  bool has_new_arguments = true;
  std::optional<Replay> replay;

  State(std::shared_ptr<Context> shared_context, Plan whole_plan, const LoadOptions& options)
      : context(std::move(shared_context)),
        driver(context->driver()),
        queue(driver.queue.get()),
        plan(std::move(whole_plan)) {
    validate(plan);
    check_device(*context, plan);
    allocate();
    const Handle<cl_program> program =
        plan.launches.empty() ? nullptr : build_program(*context, plan, options.use_cache);
    for (const Launch& launch : plan.launches) prepare(program.get(), launch);
    plan.constants.clear();
    if (options.try_launches) try_doubtful_launches();
    if (checks_prepared == 0) return;
    std::vector<cl_mem> buffers;
    for (const Handle<cl_mem>& buffer : arena) buffers.push_back(buffer.get());
    status_word = std::make_shared<StatusWord>(driver, plan, std::move(buffers));
  }

  ~State() {
    const auto lock = lock_status();
    if (status_word) status_word->forget_arena();
  }

  std::unique_lock<std::mutex> lock_status() const {
    return status_word ? std::unique_lock(status_word->mutex) : std::unique_lock<std::mutex>();
  }

  std::span<TensorSlot> inputs() { return std::span(tensors).first(plan.inputs.size()); }
  std::span<TensorSlot> outputs() { return std::span(tensors).last(plan.outputs.size()); }
  const Kernel& kernel_of(size_t launch) const { return plan.kernels[plan.launches[launch].kernel]; }

  void allocate() {
    for (const Image& image : plan.images) {
      const Bytes* contents = image.constant ? plan.constants[*image.constant].get() : nullptr;
      if (contents && contents->size() != image.bytes()) {
        throw Error(WEFT_INVALID_PLAN, "the plan is invalid: a constant of '" + plan.name + "' does not fit its image");
      }
      images.push_back(create_image(driver, image, contents ? contents->data() : nullptr));
    }
    arena_sizes = divide_arena(plan, context->device().max_buffer_bytes);
    for (const uint64_t size : arena_sizes) arena.push_back(create_buffer(driver, size, "the arena"));
    for (const TensorInfo& input : plan.inputs) tensors.push_back({{plan, "input", input}});
    for (const TensorInfo& output : plan.outputs) tensors.push_back({{plan, "output", output}});
    for (TensorSlot& slot : tensors) resize(slot, dense_bytes(slot.port.info));
    scalars.resize(plan.scalars.size());
  }

  void resize(TensorSlot& slot, uint64_t bytes) const {
    slot.own = create_buffer(driver, bytes, slot.port.name());
    slot.own_bytes = bytes;
    slot.own_is_set = false;
  }

  /// The buffer of the first of `arguments`, with the constants that are joined to it.
  cl_mem constant(std::span<const Argument> arguments) {
    std::vector<uint32_t> parts{arguments[0].index};
    while (parts.size() < arguments.size() && arguments[parts.size()].kind == Argument::Kind::joined)
      parts.push_back(arguments[parts.size()].index);
    Handle<cl_mem>& buffer = constants[parts];
    if (buffer) return buffer.get();
    Bytes joined;
    for (size_t i = 0; parts.size() > 1 && i < parts.size(); ++i) {
      joined.resize((joined.size() + buffer_alignment - 1) / buffer_alignment * buffer_alignment);
      joined.insert(joined.end(), plan.constants[parts[i]]->begin(), plan.constants[parts[i]]->end());
    }
    const Bytes& bytes = parts.size() > 1 ? joined : *plan.constants[parts[0]];
    buffer = create_buffer(driver, bytes.size(), "a constant", bytes.data());
    return buffer.get();
  }

  void prepare(cl_program program, const Launch& launch) {
    const Kernel& kernel = plan.kernels[launch.kernel];
    launches.push_back(
        {create_kernel(program, kernel), static_cast<size_t>(kernel.groups * kernel.threads), kernel.threads});
    Use use{launches.size() - 1, 0};
    for (const Argument& argument : launch.arguments) {
      switch (argument.kind) {
        case Argument::Kind::input: inputs()[argument.index].uses.push_back(use); break;
        case Argument::Kind::output: outputs()[argument.index].uses.push_back(use); break;
        case Argument::Kind::pitch: inputs()[argument.index].pitch_uses.push_back(use); break;
        case Argument::Kind::scalar: scalars[argument.index].uses.push_back(use); break;
        case Argument::Kind::constant:
          set_buffer({&use, 1}, constant({&argument, &launch.arguments.back() + 1}));
          break;
        case Argument::Kind::joined: continue;
        case Argument::Kind::arena:
          // Not a sub-buffer: where those overlap, NVIDIA's driver copies between them and crashes on their release.
          set_buffer({&use, 1}, arena[argument.index].get());
          ++use.index;
          [[fallthrough]];
        case Argument::Kind::zero: set_value({&use, 1}, plan.offset_bits / 8, &argument.offset); break;
        case Argument::Kind::status: set_buffer({&use, 1}, arena[0].get()); break;
        case Argument::Kind::first_check: set_value({&use, 1}, sizeof checks_prepared, &checks_prepared); break;
        case Argument::Kind::image: set_buffer({&use, 1}, images[argument.index].get()); break;
      }
      ++use.index;
    }
    checks_prepared += launch.checks.size();
  }

  void set_value(std::span<const Use> uses, size_t size, const void* value) {
    for (const Use& use : uses) {
      has_new_arguments = true;
      replay.reset();
      const cl_int status = cl.clSetKernelArg(launches[use.launch].kernel.get(), use.index, size, value);
      if (status == CL_SUCCESS) continue;
      throw_driver_error(status, "clSetKernelArg",
                         "argument " + std::to_string(use.index) + " of " + describe(kernel_of(use.launch)));
    }
  }
  void set_buffer(std::span<const Use> uses, cl_mem buffer) { set_value(uses, sizeof(cl_mem), &buffer); }

  /// Queues nothing, so that a call with a bad argument has no effect.
  void check_arguments(const Arguments& arguments) {
    check_count(plan, "input", plan.inputs.size(), arguments.inputs.size());
    check_count(plan, "output", plan.outputs.size(), arguments.outputs.size());
    check_count(plan, "scalar", plan.scalars.size(), arguments.scalars.size());
    for (size_t i = 0; i < tensors.size(); ++i) {
      const bool is_output = i >= plan.inputs.size();
      const DLTensor& tensor = is_output ? arguments.outputs[i - plan.inputs.size()] : arguments.inputs[i];
      TensorSlot& slot = tensors[i];
      slot.layout = check_tensor(slot.port, tensor);
      slot.data = tensor.data;
      slot.offset = tensor.byte_offset;
      slot.on_device = tensor.device.device_type == kDLOpenCL;
      const CallersBuffer buffer = slot.on_device && slot.layout.bytes > 0
                                       ? check_buffer(driver, slot.port, tensor, slot.layout.bytes, is_output)
                                       : CallersBuffer{};
      slot.footprint = buffer.footprint;
      slot.in_place = buffer.suits_kernels;
    }
    // Kernels assume that an output overlaps nothing, so one that shares memory is copied there afterwards.
    for (TensorSlot& output : outputs()) {
      for (const TensorSlot& other : tensors) {
        if (&other != &output && other.footprint.overlaps(output.footprint)) output.in_place = false;
      }
    }
    for (size_t i = 0; i < scalars.size(); ++i) {
      scalars[i].checked = check_scalar(plan, plan.scalars[i], arguments.scalars[i]);
    }
  }

  void point_kernels_at(TensorSlot& slot) {
    // Only rows that are padded more than ever before get here.
    if (!slot.in_place && slot.layout.bytes > slot.own_bytes) resize(slot, slot.layout.bytes);
    // A caller's buffer is set every time: a new one may have the handle of one that was released.
    if (slot.in_place || !slot.own_is_set) {
      slot.own_is_set = false;
      set_buffer(slot.uses, slot.buffer());
      slot.own_is_set = !slot.in_place;
    }
    if (slot.layout.pitch != slot.pitch_set) {
      slot.pitch_set = -1;
      set_value(slot.pitch_uses, sizeof slot.layout.pitch, &slot.layout.pitch);
      slot.pitch_set = slot.layout.pitch;
    }
  }

  void copy_in(const TensorSlot& slot) const {
    if (slot.in_place || slot.layout.bytes == 0) return;
    if (slot.on_device) {
      slot.check(cl.clEnqueueCopyBuffer(queue, slot.callers_buffer(), slot.own.get(), slot.offset, 0, slot.layout.bytes,
                                        0, nullptr, nullptr),
                 "clEnqueueCopyBuffer");
    } else {
      slot.check(cl.clEnqueueWriteBuffer(queue, slot.own.get(), CL_FALSE, 0, slot.layout.bytes, slot.host_address(), 0,
                                         nullptr, nullptr),
                 "clEnqueueWriteBuffer");
    }
  }

  void copy_out(const TensorSlot& slot) const {
    if (slot.in_place || slot.layout.bytes == 0) return;
    if (slot.on_device) {
      slot.check(cl.clEnqueueCopyBuffer(queue, slot.own.get(), slot.callers_buffer(), 0, slot.offset, slot.layout.bytes,
                                        0, nullptr, nullptr),
                 "clEnqueueCopyBuffer");
    } else {
      slot.check(cl.clEnqueueReadBuffer(queue, slot.own.get(), CL_FALSE, 0, slot.layout.bytes, slot.host_address(), 0,
                                        nullptr, nullptr),
                 "clEnqueueReadBuffer");
    }
  }

  void require_bound() const {
    if (!is_bound) throw Error(WEFT_INVALID_ARGUMENT, "'" + plan.name + "' has no arguments bound");
  }

  void launch(size_t index, cl_command_queue on, cl_event* event) const {
    const ReadyLaunch& ready = launches[index];
    const cl_int status = cl.clEnqueueNDRangeKernel(on, ready.kernel.get(), 1, nullptr, &ready.global_size,
                                                    &ready.local_size, 0, nullptr, event);
    if (status != CL_SUCCESS) throw_launch_error(index, on, status);
  }

  /// What the driver says of a kernel's groups. It is only a hint, as some drivers run more.
  size_t reported_threads(size_t index) const {
    size_t limit = kernel_of(index).threads;
    cl.clGetKernelWorkGroupInfo(launches[index].kernel.get(), driver.device, CL_KERNEL_WORK_GROUP_SIZE, sizeof limit,
                                &limit, nullptr);
    return limit;
  }

  /// Runs one group of each kernel that exceeds its hint, on whatever our own buffers hold. The results mean nothing.
  void try_doubtful_launches() {
    std::map<uint32_t, size_t> doubtful;  // a launch of each such kernel
    for (size_t i = 0; i < launches.size(); ++i) {
      if (reported_threads(i) < kernel_of(i).threads) doubtful.emplace(plan.launches[i].kernel, i);
    }
    if (doubtful.empty()) return;
    for (TensorSlot& slot : tensors) {
      slot.layout = check_tensor(slot.port, host_tensor(slot.port.info, slot.own.get()));
      point_kernels_at(slot);
    }
    for (size_t i = 0; i < scalars.size(); ++i) {
      const ScalarBits least = check_scalar(plan, plan.scalars[i], plan.scalars[i].min);
      set_value(scalars[i].uses, least.size, &least.bits);
    }
    // A queue of its own, so as not to wait for the application's work.
    cl_int status = CL_SUCCESS;
    const Handle<cl_command_queue> aside(cl.clCreateCommandQueue(driver.context.get(), driver.device, 0, &status));
    check(status, "clCreateCommandQueue");
    for (const auto& [kernel, index] : doubtful) {
      const ReadyLaunch& ready = launches[index];
      status = cl.clEnqueueNDRangeKernel(aside.get(), ready.kernel.get(), 1, nullptr, &ready.local_size,
                                         &ready.local_size, 0, nullptr, nullptr);
      if (status != CL_SUCCESS) throw_launch_error(index, aside.get(), status);
      check(cl.clFinish(aside.get()), "clFinish", describe(plan.kernels[kernel]));
    }
  }

  void launch_all() {
    require_bound();
    if (try_replay()) return;
    const uint32_t batch = plan.launches_per_flush;
    for (size_t i = 0; i < launches.size(); ++i) {
      if (batch > 0 && i > 0 && i % batch == 0) check(cl.clFlush(queue), "clFlush");
      launch(i, queue, nullptr);
    }
  }

  /// Whether the launches were queued. If a driver cannot record them, plain launches serve from then on.
  bool try_replay() {
    if (std::exchange(has_new_arguments, false) || !may_replay) return false;
    try {
      if (!replay) {
        replay.emplace(driver, launches);
        context->log(WEFT_LOG_INFO, "recorded the launches of '" + plan.name + "' in a command buffer");
      }
      return replay->enqueue();
    } catch (const Error& error) {
      context->log(WEFT_LOG_WARNING, "not using a command buffer for '" + plan.name + "': " + error.what());
      may_replay = false;
      replay.reset();
      return false;
    }
  }

  [[noreturn]] void throw_launch_error(size_t index, cl_command_queue on, cl_int status) const {
    const Kernel& kernel = kernel_of(index);
    const size_t limit = reported_threads(index);
    // CL_OUT_OF_RESOURCES is also how an earlier kernel's fault shows, but then the queue is dead too.
    const bool refused = status == CL_INVALID_WORK_GROUP_SIZE || status == CL_INVALID_WORK_ITEM_SIZE ||
                         (status == CL_OUT_OF_RESOURCES && limit < kernel.threads && cl.clFinish(on) == CL_SUCCESS);
    if (!refused || kernel.threads == 1) throw_driver_error(status, "clEnqueueNDRangeKernel", describe(kernel));
    throw_group_size_error(*context, plan, kernel, limit, "clEnqueueNDRangeKernel failed with " + error_symbol(status));
  }

  void fill(cl_mem buffer, uint64_t size, std::byte value) const {
    const Bytes chunk(std::min<uint64_t>(size, 4 << 20), value);
    for (uint64_t at = 0; at < size; at += chunk.size()) {
      check(cl.clEnqueueWriteBuffer(queue, buffer, CL_TRUE, at, std::min<uint64_t>(chunk.size(), size - at),
                                    chunk.data(), 0, nullptr, nullptr),
            "clEnqueueWriteBuffer");
    }
  }
};

Executable::Executable(std::shared_ptr<Context> context, Plan plan, const LoadOptions& options) {
  if (plan.is_for_cpu()) {
    cpu_ = std::make_unique<CpuExecutable>(std::move(context), std::move(plan), options);
  } else {
    context->require_opencl("'" + plan.name + "' was compiled for target '" + plan.target + "'");
    state_ = std::make_unique<State>(std::move(context), std::move(plan), options);
  }
}
Executable::Executable(Executable&&) noexcept = default;
Executable& Executable::operator=(Executable&&) noexcept = default;
Executable::~Executable() = default;

const Plan& Executable::plan() const { return cpu_ ? cpu_->plan() : state_->plan; }
const Context& Executable::context() const { return cpu_ ? cpu_->context() : *state_->context; }

void Executable::run(const Arguments& arguments) {
  if (cpu_) return cpu_->run(arguments);
  const auto lock = state_->lock_status();
  start(arguments, true);
  const cl_int status = state_->cl.clFinish(state_->queue);
  if (status != CL_SUCCESS) throw_driver_error(status, "clFinish", "'" + plan().name + "'");
  if (state_->status_word) state_->status_word->report_fetched();
}

void Executable::enqueue(const Arguments& arguments) {
  if (cpu_) return cpu_->run(arguments);
  {
    const auto lock = state_->lock_status();
    start(arguments, false);
  }
  if (state_->status_word) state_->context->watch(state_->status_word);
}

void Executable::start(const Arguments& arguments, bool will_wait) {
  StatusWord* word = state_->status_word.get();
  if (word) word->report_watched();
  try {
    bind(arguments);
    state_->launch_all();
    if (word) will_wait ? word->fetch() : word->watch();
    fetch_outputs();
    check(state_->cl.clFlush(state_->queue), "clFlush");
  } catch (const Error& error) {
    // After a failure the caller may free its memory, so no copy may be left in the queue.
    if (error.is_device_failure()) state_->cl.clFinish(state_->queue);
    throw;
  }
}

void Executable::report_queued_runs() {
  if (cpu_ || !state_->status_word) return;
  const auto lock = state_->lock_status();
  state_->status_word->report_watched();
}

void Executable::report_failed_check() {
  if (cpu_) return cpu_->report_failed_check();
  const auto lock = state_->lock_status();
  if (state_->status_word) state_->status_word->report_fetched();
}

void Executable::clear_status() {
  if (cpu_) return cpu_->clear_status();
  const auto lock = state_->lock_status();
  if (state_->status_word) state_->status_word->clear();
}

void Executable::bind(const Arguments& arguments) {
  if (cpu_) return cpu_->bind(arguments);
  State& state = *state_;
  state.is_bound = false;
  state.check_arguments(arguments);
  for (TensorSlot& slot : state.tensors) state.point_kernels_at(slot);
  for (ScalarSlot& slot : state.scalars) {
    if (slot.checked == slot.set) continue;
    slot.set = {};
    state.set_value(slot.uses, slot.checked.size, &slot.checked.bits);
    slot.set = slot.checked;
  }
  for (const TensorSlot& input : state.inputs()) state.copy_in(input);
  state.is_bound = true;
}

void Executable::launch_all() {
  if (cpu_) return cpu_->launch_all();
  const auto lock = state_->lock_status();
  state_->launch_all();
  if (state_->status_word) state_->status_word->fetch();
}

void Executable::fetch_outputs() {
  if (cpu_) return cpu_->fetch_outputs();
  state_->require_bound();
  for (const TensorSlot& output : state_->outputs()) state_->copy_out(output);
}

void Executable::launch(size_t index, cl_command_queue queue, cl_event* event) {
  if (cpu_) return cpu_->launch(index);
  state_->require_bound();
  state_->launch(index, queue, event);
}

void Executable::poison() {
  if (cpu_) return cpu_->poison();
  state_->require_bound();
  for (size_t i = 0; i < state_->arena.size(); ++i) {
    state_->fill(state_->arena[i].get(), state_->arena_sizes[i], poison_for_floats);
  }
  for (size_t i = 0; i < plan().images.size(); ++i) {
    if (!plan().images[i].constant) poison_image(state_->driver, plan().images[i], state_->images[i].get());
  }
  for (const TensorSlot& output : state_->outputs()) {
    state_->fill(output.buffer(), output.layout.bytes, poison_for(output.port.info.type));
  }
  state_->context->finish();
}

}  // namespace weft::runtime
