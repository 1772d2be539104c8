// Runs and times plans in a worker: another process, on this machine or not.
//
// A tuning trial is load(), time_launches(), compare() and unload(). Only the second launches kernels, so only it needs
// the device to itself; many workers can be in the other three at once.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/device.h"
#include "runtime/lengths.h"
#include "runtime/plan.h"
#include "runtime/timing.h"
#include "worker/carrier.h"
#include "worker/tensor_data.h"

namespace weft::worker {

/// The dense bytes of an input, or if `data` is null, seeded_data(tensor, seed), made in the worker.
struct Input {
  runtime::Blob data;
  uint64_t seed = 0;
  std::optional<runtime::Shape> shape;  // by default the longest that the scalars and the state allow
};

/// What a plan runs on, in the plan's order.
struct Job {
  std::vector<Input> inputs;
  std::vector<runtime::Number> scalars;
  bool use_cache = false;  // the binary cache: tuning candidates would only fill it
  /// If given, the state is first written, or for an empty list reset.
  std::optional<std::vector<Input>> state;
};

/// A plan loaded in a worker. It is void once that worker is lost.
using PlanId = uint64_t;

/// One thread may use a client at a time. Each call has a deadline, in seconds. A failure in the worker is thrown here
/// as the same runtime::Error or runtime::GroupSizeError; a crash, hang or disconnect as WorkerLost. After that, or
/// after a driver error in a run, which can spoil the context, the next device() or load() starts a new worker.
///
/// A Blob (an input, a constant, an expected output) is sent to a worker once, and known by its content from then on.
/// Inputs also stay on the device from one plan to the next.
class Client {
 public:
  /// `device` is a selector as for runtime::select_device, on the worker's machine. Nothing starts until the first
  /// call.
  explicit Client(Connector connector, std::string device = {}, double start_timeout_seconds = 60);
  Client(Client&&) noexcept;
  Client& operator=(Client&&) noexcept;
  ~Client();

  /// As runtime::Context::set_threads, for each worker that starts from now on.
  void set_threads(uint32_t threads);

  /// Starts the worker and its context if need be.
  const runtime::DeviceInfo& device();

  /// Builds the kernels, puts the job's data on the device, and poisons the outputs and the arena. Launches nothing.
  PlanId load(const runtime::Plan& plan, const Job& job, double timeout_seconds);
  /// Moves on to another call, with the state that the last run left.
  void next_call(PlanId plan, const Job& job, double timeout_seconds);
  /// Does nothing for a void id, and never throws.
  void unload(PlanId plan) noexcept;

  /// Runs once, and returns the latency in microseconds. Another run is the same call again: the state keeps its
  /// lengths.
  double run(PlanId plan, double timeout_seconds);
  /// See runtime/timing.h. Both leave the outputs of a plain run.
  std::vector<double> time_runs(PlanId plan, const runtime::RunTiming& options, double timeout_seconds);
  std::vector<double> time_launches(PlanId plan, const runtime::LaunchTiming& options, double timeout_seconds);

  /// Throws Error (WEFT_CHECK_FAILED) if a run of the plan has failed a check. No other call looks, as tuning and
  /// timing run on random data.
  void check_status(PlanId plan, double timeout_seconds);

  /// Those of the call, once it has run. `definition` is the plan that was loaded, and must outlive the result.
  runtime::Lengths lengths(PlanId plan, const runtime::Plan& definition, double timeout_seconds);
  /// What the next call would start from.
  std::vector<StoredTensor> state(PlanId plan, double timeout_seconds);
  /// The outputs as they now are on the device, at their actual shapes.
  std::vector<runtime::Blob> outputs(PlanId plan, double timeout_seconds);
  /// Compares each with `expected`, such as another plan's outputs(), in the worker.
  std::vector<Difference> compare(PlanId plan, const std::vector<runtime::Blob>& expected, double timeout_seconds);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weft::worker
