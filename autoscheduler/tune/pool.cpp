#include "autoscheduler/tune/pool.h"

#include <pthread.h>

#include <chrono>
#include <csignal>
#include <thread>
#include <utility>
#include <vector>

#include "codegen/plan/module.h"
#include "dsl/error.h"
#include "runtime/cpu/host.h"

namespace weft::autoscheduler {
namespace {

constexpr double grace_seconds = 2;  // for the trials that are under way when time is up
constexpr int restart_attempts = 3;
constexpr double longest_farm_outage = 120;  // seconds
constexpr std::chrono::milliseconds poll_interval(200);

/// A profile that names a device stands for it: times from another would pass for its own.
void require_matching_device(const Target& target, const runtime::DeviceInfo& device) {
  if (target.is_cpu()) {
    for (const std::string& set : target.extensions) {
      if (device.has_extension(set)) continue;
      fail(
          "wrong-device", {},
          fmt::format("cannot tune for target '{}' on the device '{}', which lacks {}", target.name, device.name, set));
    }
    return;
  }
  if (target.name == Target{}.name || target.name == ir::target_of(device).name) return;
  try {
    Target::named(target.name);
  } catch (const Error&) {
    return;
  }
  fail("wrong-device", {}, fmt::format("cannot tune for target '{}' on the device '{}'", target.name, device.name),
       {"times from one device say nothing of another: tune on such a device, or for this one's own profile"});
}

/// Workers inherit this, so that Ctrl-C reaches the tuner alone and the trials under way are kept.
void block_interrupts() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

worker::Client client_for(const Target& target, const DeviceAddress& address, const worker::Connector& connect) {
  worker::Client client(connect, target.is_cpu() ? std::string(runtime::host_cpu_selector) : address.device);
  client.set_threads(address.threads);
  return client;
}

}  // namespace

WorkerPool::WorkerPool(const Target& target, const TuneOptions& options, const worker::Connector& connect, double end)
    : target_(target),
      options_(options),
      connect_(connect),
      end_(end),
      bench_{options.timeout_seconds, end + grace_seconds, options.address.farm.empty()} {}

void WorkerPool::run(int jobs, const std::function<void(Worker&)>& work, const std::function<void()>& tick) {
  const auto run_thread = [&] {
    block_interrupts();
    keeping_error([&] {
      Worker worker(*this);
      work(worker);
    });
    const std::lock_guard lock(mutex_);
    --running_;
    finished_.notify_all();
  };
  std::vector<std::thread> threads;
  threads.reserve(jobs);
  std::unique_lock lock(mutex_);
  for (; running_ < jobs; ++running_) threads.emplace_back(run_thread);
  while (!finished_.wait_for(lock, poll_interval, [&] { return running_ == 0; })) {
    if (error_) continue;
    lock.unlock();
    keeping_error(tick);
    lock.lock();
  }
  for (std::thread& thread : threads) thread.join();
  if (error_) std::rethrow_exception(error_);
  if (lost_threads_ == jobs) std::rethrow_exception(start_error_);
}

void WorkerPool::keeping_error(const std::function<void()>& action) {
  try {
    action();
  } catch (...) {
    const std::lock_guard lock(mutex_);
    if (!error_) error_ = std::current_exception();
  }
}

bool WorkerPool::must_stop() const {
  const std::lock_guard lock(mutex_);
  return error_ || clock_seconds() >= end_ || (options_.stop && *options_.stop);
}

std::string WorkerPool::device() const {
  const std::lock_guard lock(mutex_);
  return device_;
}

Worker::Worker(WorkerPool& pool)
    : pool_(pool), measurer_(pool.bench_, client_for(pool.target_, pool.options_.address, pool.connect_)) {}

bool Worker::get_ready() {
  if (!std::exchange(has_started_, true)) return connect(1);
  return (!is_on_farm() || await_farm()) && connect(restart_attempts);
}

std::optional<Measurement> Worker::measure(const runtime::Plan& plan, Reference& reference, bool is_default,
                                           double best) {
  Measurement result = measurer_.measure(plan, reference, is_default, best);
  // Without the default's time, a slower schedule could win. And a farm loses trials through no fault of theirs.
  const int retries = is_on_farm() ? restart_attempts : is_default;
  for (int retry = 0; retry < retries && result.failure == "disconnect"; ++retry) {
    if (is_on_farm() && !await_farm()) return std::nullopt;
    result = measurer_.measure(plan, reference, is_default, best);
  }
  if (result.failure == "hang" && clock_seconds() >= pool_.bench_.cutoff) return std::nullopt;
  return result;
}

// Other workers may do well where one cannot start, as when the device has no memory for another context.
bool Worker::connect(int attempts) {
  for (;;) {
    try {
      const runtime::DeviceInfo& device = measurer_.connect();
      const std::lock_guard lock(pool_.mutex_);
      require_matching_device(pool_.target_, device);
      pool_.device_ = device.name;
      return true;
    } catch (const runtime::Error&) {
      if (--attempts > 0) continue;
      const std::lock_guard lock(pool_.mutex_);
      pool_.start_error_ = std::current_exception();
      ++pool_.lost_threads_;
      return false;
    }
  }
}

// Waits for a worker while a server restarts or a device reboots. False if the search ends first.
bool Worker::await_farm() {
  for (const double deadline = clock_seconds() + longest_farm_outage;; std::this_thread::sleep_for(poll_interval)) {
    if (pool_.must_stop()) return false;
    try {
      measurer_.connect();
      return true;
    } catch (const runtime::Error& error) {
      if (!error.is_device_failure() || clock_seconds() >= deadline) throw;
    }
  }
}

}  // namespace weft::autoscheduler
