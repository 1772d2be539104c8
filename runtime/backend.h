// What runs a loaded plan on one kind of device. runtime/opencl/ and runtime/cpu/ each have one.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "runtime/argument_checks.h"
#include "runtime/context.h"
#include "runtime/plan.h"

namespace weft::runtime {

struct LaunchTiming;

struct LoadOptions {
  bool use_cache = true;                   // false for tuning candidates, which would only fill it
  const std::byte* linked_code = nullptr;  // a CPU plan's code, where it is part of the program and not of the plan
  bool try_launches = false;  // finds a refused group size now, while another plan can be chosen, and not at a run
};

/// Bytes for memory that a kernel has yet to write. All ones is a NaN in both float types. As an integer it is -1 or a
/// saturated byte, which are too often right.
inline constexpr std::byte poison_for_floats{0xff};
constexpr std::byte poison_for(DLDataType type) { return type.code == kDLFloat ? poison_for_floats : std::byte{0xa5}; }

/// Executable says what each step does. It passes a valid plan, and binds arguments before any step that needs them.
class Backend {
 public:
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  const Plan& plan() const { return plan_; }
  const Context& context() const { return *context_; }

  /// Queues nothing if it rejects an argument.
  virtual void bind(const CheckedArguments& arguments) = 0;
  /// Launches, fetches the outputs, waits, and reports a failed check.
  virtual void run() = 0;
  /// The same, but it may return once the work is queued, and leave the report to report_queued_runs().
  virtual void enqueue() = 0;
  virtual void report_queued_runs() = 0;

  virtual void launch_all() = 0;
  virtual void fetch_outputs() = 0;
  virtual void report_failed_check() = 0;
  virtual void clear_status() = 0;
  virtual void poison() = 0;
  /// In the plan's order, so that each launch reads what it would in a plain run.
  virtual std::vector<double> time_each_launch(const LaunchTiming& options) = 0;

  /// Waits for the launches, and gives the length that they left at `Length::place`.
  virtual int32_t read_length(const Argument& place) = 0;
  /// Until the next bind, only that many bytes of the output are fetched.
  virtual void shorten_output(size_t output, uint64_t bytes) = 0;

  /// Copy the first bytes of a state's storage, once the runs that were queued are done.
  virtual void read_state(size_t index, std::span<std::byte> bytes) = 0;
  virtual void write_state(size_t index, std::span<const std::byte> bytes) = 0;
  /// How many failed checks have been reported, here or by the context.
  virtual uint64_t reported_failures() const = 0;

 protected:
  Backend(std::shared_ptr<Context> context, Plan plan) : context_(std::move(context)), plan_(std::move(plan)) {}

  std::shared_ptr<Context> context_;
  Plan plan_;
};

}  // namespace weft::runtime
