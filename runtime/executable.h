#pragma once

#include <memory>
#include <vector>

#include "runtime/argument_checks.h"
#include "runtime/backend.h"
#include "runtime/context.h"
#include "runtime/error.h"
#include "runtime/plan.h"

namespace weft::runtime {

/// A plan loaded on a device. One thread may use it at a time. Every member throws Error on failure; the constructor
/// and any member that launches throw GroupSizeError if the device refuses a kernel's group size.
class Executable {
 public:
  Executable(std::shared_ptr<Context> context, Plan plan, const LoadOptions& options = {});

  /// The plan, less its constants, which now live on the device.
  const Plan& plan() const { return backend_->plan(); }
  const Context& context() const { return backend_->context(); }

  /// Checks the arguments, runs, and waits for the outputs. Throws Error (WEFT_CHECK_FAILED) if the run fails a check.
  void run(const Arguments& arguments);
  /// The same without waiting. Host memory must stay as it is until Context::finish().
  void enqueue(const Arguments& arguments);
  /// Throws likewise if such a run has finished and failed a check. Both calls above start with this.
  void report_queued_runs() { backend_->report_queued_runs(); }

  // The steps of enqueue(), for those who time or check plans. None of them waits or reports a failed check.

  /// Checks the arguments, queues the copies of the inputs, and points the kernels at them.
  void bind(const Arguments& arguments);
  /// Queues every launch on the bound arguments.
  void launch_all() { bound().launch_all(); }
  /// Queues the copies to the outputs that were bound.
  void fetch_outputs() { bound().fetch_outputs(); }
  /// Once launch_all() has finished, throws if a launch has failed a check since the last report.
  void report_failed_check() { backend_->report_failed_check(); }
  /// Forgets any such failure, and waits.
  void clear_status() { backend_->clear_status(); }

  /// The measuring step of time_launches(). Launches are repeated, so the outputs then mean nothing.
  std::vector<double> time_each_launch(const LaunchTiming& options) { return bound().time_each_launch(options); }
  /// Fills the arena and the bound outputs' device memory with NaNs or an odd pattern, and waits.
  void poison() { bound().poison(); }

 private:
  /// The back end, if arguments are bound.
  Backend& bound() const;

  std::unique_ptr<Backend> backend_;
  CheckedArguments checked_;  // here, so that a run allocates nothing
  bool is_bound_ = false;
};

}  // namespace weft::runtime
