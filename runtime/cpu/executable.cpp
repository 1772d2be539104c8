#include "runtime/cpu/executable.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstring>

#include "runtime/cpu/host.h"
#include "runtime/status_word.h"

// Clang's UBSan would look for a signature just before the kernel, where nothing may be mapped.
#ifdef __clang__
#define WEFT_CALLS_KERNEL __attribute__((no_sanitize("function")))
#else
#define WEFT_CALLS_KERNEL
#endif

namespace weft::runtime {
namespace {

#define WEFT_UNARY(name) [](float x, float) { return std::name(x); },
#define WEFT_BINARY(name) [](float x, float y) { return std::name(x, y); },
constexpr MathFunction math_functions[] = {WEFT_MATH_FUNCTIONS(WEFT_UNARY, WEFT_BINARY)};
#undef WEFT_UNARY
#undef WEFT_BINARY

uint64_t bits_of(const std::byte* address) { return reinterpret_cast<uintptr_t>(address); }

void check_processor(const Plan& plan) {
  const DeviceInfo processor = host_cpu();
  std::string lacking;
  for (const std::string& set : plan.requirements.extensions) {
    if (!processor.has_extension(set)) lacking += (lacking.empty() ? "" : ", ") + set;
  }
  const std::string& architecture = plan.requirements.architecture;
  if (architecture == processor.version && lacking.empty()) return;
  throw Error(WEFT_UNSUPPORTED_DEVICE,
              "'" + plan.name + "' was compiled for target '" + plan.target + "' and needs " +
                  (architecture == processor.version
                       ? "the instructions " + lacking + ", which " + processor.name + " lacks"
                       : "an " + architecture + " processor, but this one is " + processor.version) +
                  ". Compile it for this machine");
}

}  // namespace

void CpuExecutable::Unmap::operator()(std::byte* start) const { munmap(start, bytes); }

CpuExecutable::Pages CpuExecutable::map_pages(uint64_t bytes, const char* what) {
  const auto size = static_cast<size_t>(std::max<uint64_t>(bytes, 1));
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    throw Error(WEFT_OUT_OF_MEMORY, "cannot allocate " + std::to_string(bytes) + " bytes for " + what);
  }
  return {static_cast<std::byte*>(start), {size}};
}

CpuExecutable::CpuExecutable(std::shared_ptr<Context> context, Plan plan, const LoadOptions& options)
    : context_(std::move(context)), plan_(std::move(plan)) {
  validate(plan_);
  check_processor(plan_);
  pool_ = context_->thread_pool();
  const std::byte* code = options.linked_code ? options.linked_code : load_code();
  plan_.code = {};
  const std::vector<const std::byte*> constants = allocate();
  tensors_.resize(plan_.inputs.size() + plan_.outputs.size());
  scalars_.resize(plan_.scalars.size());
  clear_status();
  uint64_t first_check = 0;
  for (const Launch& launch : plan_.launches) {
    const Kernel& kernel = plan_.kernels[launch.kernel];
    launches_.push_back({reinterpret_cast<CpuKernel>(const_cast<std::byte*>(code + kernel.entry)), kernel.groups});
    for (const Argument& argument : launch.arguments) {
      const bool is_constant = argument.kind == Argument::Kind::constant;
      launches_.back().arguments.push_back(
          argument.kind == Argument::Kind::first_check
              ? first_check
              : bits_of(is_constant ? constants[argument.index] : memory_.get() + argument.offset));
    }
    first_check += launch.checks.size();
  }
}

const std::byte* CpuExecutable::load_code() {
  const Bytes& code = plan_.code;
  if (std::ranges::any_of(plan_.kernels, [&](const Kernel& kernel) { return kernel.entry >= code.size(); })) {
    throw Error(WEFT_INVALID_PLAN, "the plan is invalid: '" + plan_.name + "' lacks the code of a kernel");
  }
  code_ = map_pages(code.size(), "machine code");
  std::ranges::copy(code, code_.get());
  char* start = reinterpret_cast<char*>(code_.get());
  __builtin___clear_cache(start, start + code.size());
  if (mprotect(start, code_.get_deleter().bytes, PROT_READ | PROT_EXEC) != 0) {
    throw Error(WEFT_UNSUPPORTED_DEVICE, "this process may not run the machine code of '" + plan_.name + "' (" +
                                             std::strerror(errno) + "). Link it in as a kernel library instead");
  }
  return code_.get();
}

/// Returns the address of each constant.
std::vector<const std::byte*> CpuExecutable::allocate() {
  for (const Kernel& kernel : plan_.kernels) scratch_bytes_ = std::max(scratch_bytes_, cpu_aligned(kernel.local_bytes));
  // No machine has this much, and it keeps the sums below from overflowing.
  const uint64_t arena_bytes = cpu_aligned(std::min(plan_.arena_bytes, uint64_t{1} << 62));
  uint64_t total = arena_bytes + scratch_bytes_ * pool_->size();
  uint64_t next = total;
  for (const Blob& constant : plan_.constants) total += cpu_aligned(constant->size());
  memory_ = map_pages(total, "the arena and the constants");
  // Only advice. A network streams through more small pages than the processor keeps addresses for.
  madvise(memory_.get(), total, MADV_HUGEPAGE);
  scratch_ = memory_.get() + arena_bytes;
  std::vector<const std::byte*> constants;
  for (Blob& constant : plan_.constants) {
    std::ranges::copy(*constant, memory_.get() + next);
    constants.push_back(memory_.get() + next);
    next += cpu_aligned(constant->size());
    constant.reset();
  }
  plan_.constants.clear();
  return constants;
}

void CpuExecutable::check_arguments(const Arguments& arguments) {
  const size_t inputs = plan_.inputs.size();
  check_count(plan_, "input", inputs, arguments.inputs.size());
  check_count(plan_, "output", plan_.outputs.size(), arguments.outputs.size());
  check_count(plan_, "scalar", plan_.scalars.size(), arguments.scalars.size());
  for (size_t i = 0; i < tensors_.size(); ++i) {
    const Port port =
        i < inputs ? Port{plan_, "input", plan_.inputs[i]} : Port{plan_, "output", plan_.outputs[i - inputs]};
    const DLTensor& tensor = i < inputs ? arguments.inputs[i] : arguments.outputs[i - inputs];
    TensorSlot& slot = tensors_[i];
    slot.layout = check_tensor(port, tensor);
    if (tensor.device.device_type != kDLCPU) {
      port.reject("must be on kDLCPU, as it runs on the target '" + plan_.target + "'");
    }
    slot.used = slot.callers = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  }
  for (size_t i = 0; i < scalars_.size(); ++i) {
    scalars_[i] = check_scalar(plan_, plan_.scalars[i], arguments.scalars[i]).bits;
  }
}

/// Kernels assume that an output overlaps nothing, so one that does is copied to its place afterwards.
void CpuExecutable::separate_outputs() {
  for (TensorSlot& output : std::span(tensors_).last(plan_.outputs.size())) {
    const auto overlaps = [&](const TensorSlot& other) {
      return &other != &output && bits_of(other.callers) < bits_of(output.callers) + output.layout.bytes &&
             bits_of(output.callers) < bits_of(other.callers) + other.layout.bytes;
    };
    if (std::ranges::none_of(tensors_, overlaps)) continue;
    output.spare.resize(output.layout.bytes);
    output.used = output.spare.data();
  }
}

void CpuExecutable::run(const Arguments& arguments) {
  bind(arguments);
  launch_all();
  fetch_outputs();
  report_failed_check();
}

void CpuExecutable::bind(const Arguments& arguments) {
  is_bound_ = false;
  check_arguments(arguments);
  separate_outputs();
  for (size_t i = 0; i < launches_.size(); ++i) {
    uint64_t* value = launches_[i].arguments.data();
    for (const Argument& argument : plan_.launches[i].arguments) {
      switch (argument.kind) {
        case Argument::Kind::input: *value = bits_of(tensors_[argument.index].used); break;
        case Argument::Kind::output: *value = bits_of(tensors_[plan_.inputs.size() + argument.index].used); break;
        case Argument::Kind::pitch: *value = tensors_[argument.index].layout.pitch; break;
        case Argument::Kind::scalar: *value = scalars_[argument.index]; break;
        default: break;
      }
      ++value;
    }
  }
  is_bound_ = true;
}

void CpuExecutable::require_bound() const {
  if (!is_bound_) throw Error(WEFT_INVALID_ARGUMENT, "'" + plan_.name + "' has no arguments bound");
}

void CpuExecutable::launch(size_t index) {
  require_bound();
  struct Call {
    const ReadyLaunch& launch;
    std::byte* scratch;
    uint64_t scratch_bytes;
  };
  const Call whole{launches_[index], scratch_, scratch_bytes_};
  const auto run_part = [](const void* data, uint32_t thread, uint64_t first, uint64_t end) WEFT_CALLS_KERNEL {
    const Call& call = *static_cast<const Call*>(data);
    call.launch.kernel(call.launch.arguments.data(), math_functions, call.scratch + thread * call.scratch_bytes, first,
                       end);
  };
  pool_->run(whole.launch.groups, run_part, &whole);
}

void CpuExecutable::launch_all() {
  require_bound();
  for (size_t i = 0; i < launches_.size(); ++i) launch(i);
}

void CpuExecutable::fetch_outputs() {
  require_bound();
  for (const TensorSlot& slot : tensors_) {
    if (slot.used != slot.callers) std::copy_n(slot.used, slot.layout.bytes, slot.callers);
  }
}

void CpuExecutable::report_failed_check() {
  uint32_t code = no_failed_check;
  if (has_checks_) std::memcpy(&code, memory_.get(), sizeof code);
  if (code == no_failed_check) return;
  clear_status();
  throw_failed_check(check_messages(plan_), code);
}

void CpuExecutable::clear_status() {
  if (has_checks_) std::memcpy(memory_.get(), &no_failed_check, sizeof no_failed_check);
}

void CpuExecutable::poison() {
  require_bound();
  std::fill(memory_.get(), scratch_ + scratch_bytes_ * pool_->size(), poison_for_floats);
  for (size_t i = 0; i < plan_.outputs.size(); ++i) {
    const TensorSlot& output = tensors_[plan_.inputs.size() + i];
    std::fill_n(output.used, output.layout.bytes, poison_for(plan_.outputs[i].type));
  }
}

}  // namespace weft::runtime
