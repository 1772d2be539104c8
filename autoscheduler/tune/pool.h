#pragma once

// The workers of a search, a thread for each, and what is done when one is lost.

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "autoscheduler/tune/measure.h"

namespace weft::autoscheduler {

class Worker;

class WorkerPool {
 public:
  /// The search ends at `end`, by `clock_seconds`. The other arguments must outlive the pool.
  WorkerPool(const Target& target, const TuneOptions& options, const worker::Connector& connect, double end);

  /// Calls `work` on each of `jobs` threads, and `tick` on this one now and then, until all have returned. Then throws
  /// the first error of either, or the reason why no worker could start.
  void run(int jobs, const std::function<void(Worker&)>& work, const std::function<void()>& tick);
  /// An error of `action` stops the search, and `run` throws it.
  void keeping_error(const std::function<void()>& action);

  bool must_stop() const;
  /// Its name, once a worker has started.
  std::string device() const;

 private:
  friend class Worker;

  const Target& target_;
  const TuneOptions& options_;
  const worker::Connector& connect_;
  const double end_;
  Bench bench_;

  mutable std::mutex mutex_;
  std::condition_variable finished_;
  std::string device_;
  int running_ = 0;
  int lost_threads_ = 0;
  std::exception_ptr error_;
  std::exception_ptr start_error_;
};

/// One thread's way to the device.
class Worker {
 public:
  explicit Worker(WorkerPool& pool);

  /// Starts the worker, or starts it again if it died. False if this thread should give up.
  bool get_ready();
  /// `Measurer::measure`, tried again if the connection is lost. Nothing if the end of the search cut it short, which
  /// is no fault of the candidate's.
  std::optional<Measurement> measure(const runtime::Plan& plan, Reference& reference, bool is_default, double best);
  std::shared_lock<DeviceLock> borrow_cores() { return measurer_.borrow_cores(); }
  std::string device() const { return pool_.device(); }

 private:
  bool is_on_farm() const { return !pool_.options_.address.farm.empty(); }
  bool connect(int attempts);
  bool await_farm();

  WorkerPool& pool_;
  Measurer measurer_;
  bool has_started_ = false;
};

}  // namespace weft::autoscheduler
