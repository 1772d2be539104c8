#include "runtime/timing.h"

#include <algorithm>
#include <chrono>

#include "runtime/opencl/api.h"
#include "runtime/opencl/program.h"

namespace weft::runtime {
namespace {

using Clock = std::chrono::steady_clock;

double us_since(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

double run_once(Executable& executable) {
  const auto start = Clock::now();
  executable.launch_all();
  executable.context().finish();
  return us_since(start);
}

double us_between(const Handle<cl_event>& first, cl_profiling_info point, const Handle<cl_event>& last) {
  const auto start = WEFT_QUERY(cl_ulong, clGetEventProfilingInfo, first.get(), point);
  const auto end = WEFT_QUERY(cl_ulong, clGetEventProfilingInfo, last.get(), CL_PROFILING_COMMAND_END);
  // A coarse timer can read nothing at all, and callers divide by the result.
  return std::max(static_cast<double>(static_cast<int64_t>(end - start)), 1.0) / 1000;
}

/// Times launches on the stopwatch's queue, which it has to itself while it lives.
class LaunchTimer {
 public:
  explicit LaunchTimer(Executable& executable)
      : executable_(executable), watch_(executable.context().driver().stopwatch), lock_(watch_.mutex) {
    if (watch_.spins_per_us == 0) set_up(executable.context());
  }
  ~LaunchTimer() { opencl().clFinish(watch_.queue.get()); }

  double time(size_t index, const LaunchTiming& options) {
    const double rough = time_alone(index);
    const double affordable = options.budget_us / rough;
    if (affordable < 2) return rough;
    const auto at_most = [](double wanted, uint32_t limit) {
      return static_cast<uint32_t>(std::max(1.0, std::min<double>(wanted, limit)));
    };
    const uint32_t repeats = at_most(affordable / std::max(options.samples, 1U), options.repeats);
    std::vector<double> samples(at_most(affordable / repeats, options.samples));
    for (double& sample : samples) sample = repeats == 1 ? time_alone(index) : time_queued(index, repeats);
    return median(std::move(samples));
  }

 private:
  void set_up(const Context& context) {
    const Driver& driver = context.driver();
    cl_int status = CL_SUCCESS;
    watch_.queue.reset(
        opencl().clCreateCommandQueue(driver.context.get(), driver.device, CL_QUEUE_PROFILING_ENABLE, &status));
    check(status, "clCreateCommandQueue");
    const Plan plan{.name = "stopwatch", .kernels = {{"weft_spin", R"(
__kernel void weft_spin(__global uint* sink, uint count) {
  uint x = count;
  for (uint i = 0; i < count; ++i) x = (x ^ (x >> 7)) * 2654435761u + i;
  *sink = x;
})"}}};
    watch_.spin = create_kernel(build_program(context, plan, true).get(), plan.kernels[0]);
    watch_.sink = create_buffer(driver, sizeof(cl_uint), "the stopwatch");
    cl_mem sink = watch_.sink.get();
    check(opencl().clSetKernelArg(watch_.spin.get(), 0, sizeof(cl_mem), &sink), "clSetKernelArg");

    // The fastest of a few, as the first launch may compile, and another process may hold the device.
    constexpr cl_uint count = 1 << 14;
    double fastest = 0;
    for (int i = 0; i < 3; ++i) {
      const Handle<cl_event> event = spin(count);
      finish();
      fastest = std::max(fastest, count / std::max(us_between(event, CL_PROFILING_COMMAND_START, event), 1.0));
    }
    watch_.spins_per_us = fastest;
  }

  Handle<cl_event> spin(cl_uint count) const {
    const size_t one = 1;
    cl_event event = nullptr;
    check(opencl().clSetKernelArg(watch_.spin.get(), 1, sizeof count, &count), "clSetKernelArg");
    check(opencl().clEnqueueNDRangeKernel(watch_.queue.get(), watch_.spin.get(), 1, nullptr, &one, &one, 0, nullptr,
                                          &event),
          "clEnqueueNDRangeKernel", "the stopwatch");
    return Handle<cl_event>(event);
  }

  Handle<cl_event> launch_with_event(size_t index) const {
    cl_event event = nullptr;
    executable_.launch(index, watch_.queue.get(), &event);
    return Handle<cl_event>(event);
  }

  void finish() const { check(opencl().clFinish(watch_.queue.get()), "clFinish"); }

  double time_alone(size_t index) const {
    const Handle<cl_event> event = launch_with_event(index);
    finish();
    return us_between(event, CL_PROFILING_COMMAND_START, event);
  }

  double time_queued(size_t index, uint32_t repeats) const {
    double head_start_us = 60 + 10.0 * repeats;
    for (int attempt = 1;; ++attempt, head_start_us *= 3) {
      const Handle<cl_event> gate = spin(static_cast<cl_uint>(std::min(head_start_us * watch_.spins_per_us, 1e9)));
      for (uint32_t i = 1; i < repeats; ++i) executable_.launch(index, watch_.queue.get(), nullptr);
      const Handle<cl_event> last = launch_with_event(index);
      // If the gate is already open, the device may have waited for the host, and the span would include that.
      const bool held =
          WEFT_QUERY(cl_int, clGetEventInfo, gate.get(), CL_EVENT_COMMAND_EXECUTION_STATUS) != CL_COMPLETE;
      finish();
      if (held || attempt == 3) return us_between(gate, CL_PROFILING_COMMAND_END, last) / repeats;
    }
  }

  Executable& executable_;
  Stopwatch& watch_;
  std::lock_guard<std::mutex> lock_;
};

/// A CPU runs a launch at once, so the host's clock serves.
double time_on_cpu(Executable& executable, size_t index, const LaunchTiming& options) {
  const auto time = [&](uint32_t repeats) {
    const auto start = Clock::now();
    for (uint32_t i = 0; i < repeats; ++i) executable.launch(index, nullptr, nullptr);
    return std::max(us_since(start), 0.001) / repeats;
  };
  const double rough = time(1);
  const uint32_t count = std::max(options.samples, 1U);
  const auto repeats = static_cast<uint32_t>(std::min<double>(options.budget_us / rough / count, options.repeats));
  // Whatever else the machine does can only add to a time.
  double least = rough;
  for (uint32_t i = 0; i < count && options.budget_us > 0; ++i) least = std::min(least, time(std::max(repeats, 1U)));
  return least;
}

}  // namespace

std::vector<double> time_runs(Executable& executable, const RunTiming& options) {
  executable.context().finish();
  // The first run may compile, so it is not charged to the budget.
  if (options.warmups > 0) run_once(executable);
  const auto start = Clock::now();
  const auto spent = [&] { return us_since(start) / 1e6; };
  for (uint32_t i = 1; i < options.warmups && spent() < options.budget_seconds / 4; ++i) run_once(executable);
  std::vector<double> times;
  do {
    times.push_back(run_once(executable));
  } while (times.size() < options.runs && spent() < options.budget_seconds);
  return times;
}

std::vector<double> time_launches(Executable& executable, const LaunchTiming& options) {
  run_once(executable);
  std::vector<double> times(executable.plan().launches.size());
  std::optional<LaunchTimer> timer;
  if (!executable.plan().is_for_cpu()) timer.emplace(executable);
  // In order, so that each launch reads what it would in a plain run.
  for (size_t i = 0; i < times.size(); ++i)
    times[i] = timer ? timer->time(i, options) : time_on_cpu(executable, i, options);
  // A launch that updates the arena in place has now done so many times.
  if (times.size() > 1) {
    executable.clear_status();
    run_once(executable);
  }
  return times;
}

double median(std::vector<double> values) {
  if (values.empty()) return 0;
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace weft::runtime
