#pragma once

#include <memory>
#include <vector>

#include "runtime/argument_checks.h"
#include "runtime/cpu/abi.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/executable.h"

namespace weft::runtime {

/// What an Executable is for a plan of machine code, whose members it has. Each step is done when it returns.
class CpuExecutable {
 public:
  CpuExecutable(std::shared_ptr<Context> context, Plan plan, const LoadOptions& options);

  const Plan& plan() const { return plan_; }
  const Context& context() const { return *context_; }

  void run(const Arguments& arguments);
  void bind(const Arguments& arguments);
  void launch(size_t index);
  void launch_all();
  void fetch_outputs();
  void poison();
  void report_failed_check();
  void clear_status();

 private:
  struct Unmap {
    size_t bytes;
    void operator()(std::byte* start) const;
  };
  using Pages = std::unique_ptr<std::byte, Unmap>;

  /// An input or an output. Kernels use the caller's memory, unless it is an output that overlaps another tensor.
  struct TensorSlot {
    std::byte* callers = nullptr;
    Layout layout;
    Bytes spare;
    std::byte* used = nullptr;
  };
  struct ReadyLaunch {
    CpuKernel kernel;
    uint64_t groups;
    std::vector<uint64_t> arguments;
  };

  static Pages map_pages(uint64_t bytes, const char* what);
  const std::byte* load_code();
  std::vector<const std::byte*> allocate();
  void check_arguments(const Arguments& arguments);
  void separate_outputs();
  void require_bound() const;

  std::shared_ptr<Context> context_;
  std::shared_ptr<ThreadPool> pool_;
  Plan plan_;
  Pages code_;
  Pages memory_;  // the arena, each thread's scratch, and the constants
  std::byte* scratch_ = nullptr;
  uint64_t scratch_bytes_ = 0;       // of one thread
  std::vector<TensorSlot> tensors_;  // the inputs, then the outputs
  std::vector<uint64_t> scalars_;
  std::vector<ReadyLaunch> launches_;
  bool has_checks_ = status_bytes(plan_) > 0;
  bool is_bound_ = false;
};

}  // namespace weft::runtime
