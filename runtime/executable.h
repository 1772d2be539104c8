#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "runtime/context.h"
#include "runtime/error.h"
#include "runtime/plan.h"

struct _cl_event;

namespace weft::runtime {

struct LoadOptions {
  bool use_cache = true;                   // false for tuning candidates, which would only fill it
  const std::byte* linked_code = nullptr;  // a CPU plan's code, where it is part of the program and not of the plan
  bool try_launches = false;  // finds a refused group size now, while another plan can be chosen, and not at a run
};

/// Bytes for memory that a kernel has yet to write. All ones is a NaN in both float types. As an integer it is -1 or a
/// saturated byte, which are too often right.
inline constexpr std::byte poison_for_floats{0xff};
constexpr std::byte poison_for(DLDataType type) { return type.code == kDLFloat ? poison_for_floats : std::byte{0xa5}; }

class CpuExecutable;

/// The arguments of a run, each list in the plan's order. A tensor is in host memory (kDLCPU, see host_tensor) or in a
/// cl_mem of the same context (kDLOpenCL).
struct Arguments {
  std::span<const DLTensor> inputs;
  std::span<const DLTensor> outputs;
  std::span<const Number> scalars;
};

/// A plan loaded on a device. One thread may use it at a time. Every member throws Error on failure; the constructor
/// and any member that launches throw GroupSizeError if the device refuses a kernel's group size.
class Executable {
 public:
  Executable(std::shared_ptr<Context> context, Plan plan, const LoadOptions& options = {});
  Executable(Executable&&) noexcept;
  Executable& operator=(Executable&&) noexcept;
  ~Executable();

  /// The plan, less its constants, which now live on the device.
  const Plan& plan() const;
  const Context& context() const;

  /// Checks the arguments, runs, and waits for the outputs. Throws Error (WEFT_CHECK_FAILED) if the run fails a check.
  void run(const Arguments& arguments);
  /// The same without waiting. Host memory must stay as it is until Context::finish().
  void enqueue(const Arguments& arguments);
  /// Throws likewise if such a run has finished and failed a check. Both calls above start with this.
  void report_queued_runs();

  // The steps of enqueue(), for those who time or check plans. None of them waits or reports a failed check.

  /// Checks the arguments, queues the copies of the inputs, and points the kernels at them.
  void bind(const Arguments& arguments);
  /// Queues every launch on the bound arguments.
  void launch_all();
  /// Queues the copies to the outputs that were bound.
  void fetch_outputs();
  /// Once launch_all() has finished, throws if a launch has failed a check since the last report.
  void report_failed_check();
  /// Forgets any such failure, and waits.
  void clear_status();

  /// Queues one launch on a queue of the same context. `event`, if not null, receives the launch's event. A CPU
  /// plan takes neither, and runs the launch at once.
  void launch(size_t index, _cl_command_queue* queue, _cl_event** event);
  /// Fills the arena and the bound outputs' device memory with NaNs or an odd pattern, and waits.
  void poison();

 private:
  void start(const Arguments& arguments, bool will_wait);

  struct State;
  std::unique_ptr<State> state_;        // for an OpenCL plan
  std::unique_ptr<CpuExecutable> cpu_;  // or else
};

}  // namespace weft::runtime
