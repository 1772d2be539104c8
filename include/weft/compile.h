#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "weft/schedule.h"
#include "weft/target.h"

namespace weft {

namespace ir {
struct ModuleState;
struct JitState;
}  // namespace ir

/// A compiled pipeline: its kernels, its packed constants and the order of their launches.
class Module {
 public:
  /// The OpenCL C of every kernel, or for a CPU target its LLVM IR.
  std::string source() const;
  /// Writes a `.weft` plan, which the runtime loads.
  void save(const std::string& path) const;

  /// For Weft's own use.
  explicit Module(std::shared_ptr<const ir::ModuleState> state) : state_(std::move(state)) {}
  const ir::ModuleState& state() const { return *state_; }

 private:
  std::shared_ptr<const ir::ModuleState> state_;
};

/// Lowers `schedule`, proves it safe, and generates its kernels. Needs no device.
Module compile(const Schedule& schedule, const Target& target);

/// A module loaded on a device, to call on host buffers. One thread at a time may use it. Each has its own state, which
/// its copies share.
///
///     Jit run{schedule};
///     std::vector<Buffer> inputs = random_inputs(pipeline);
///     double error = relative_error(run(inputs)[0], evaluate(pipeline, inputs)[0]);
class Jit {
 public:
  /// `device` is an index or a part of a name. Empty means WEFT_DEVICE, else the first GPU, else any device.
  /// "cpu" is the processor itself, on which a module for a CPU target runs whatever the device.
  explicit Jit(const Module& module, std::string_view device = {});
  /// Compiles for the device's own profile.
  explicit Jit(const Schedule& schedule, std::string_view device = {});
  /// The same, for a schedule that depends on the target, as `autoschedule`'s does. If the device refuses a kernel's
  /// threads, `schedule_for` is called again with a lower `max_threads`.
  explicit Jit(std::function<Schedule(const Target&)> schedule_for, std::string_view device = {});

  /// The shapes of the outputs for inputs of those shapes. An extent that the run computes is given as its maximum.
  std::vector<Shape> output_shapes(const std::vector<Shape>& inputs, const std::vector<double>& params = {});
  /// Runs once, and returns the outputs. A failed check loses the state, until it is reset or written.
  std::vector<Buffer> operator()(const std::vector<Buffer>& inputs, const std::vector<double>& params = {});
  /// The median time of a run, in microseconds from the first launch to the finish, with the data on the device.
  /// The state is left as it was.
  double time(const std::vector<Buffer>& inputs, const std::vector<double>& params = {});

  /// All the state, in the pipeline's order.
  std::vector<Buffer> read_state();
  void write_state(const std::vector<Buffer>& state);
  void reset_state();

 private:
  std::shared_ptr<ir::JitState> state_;
};

}  // namespace weft
