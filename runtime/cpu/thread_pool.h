#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace weft::runtime {

/// Threads that share out a range of numbers. Each starts on its own part, so that from one kernel to the next it finds
/// its data in its own cache, and then helps with the others'.
class ThreadPool {
 public:
  /// Handles the numbers from `first` to before `end`. `thread` is below size(), and is no other running call's.
  using Task = void (*)(const void* data, uint32_t thread, uint64_t first, uint64_t end);

  /// The caller of run() counts as one of the `threads`.
  explicit ThreadPool(uint32_t threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  uint32_t size() const { return static_cast<uint32_t>(parts_.size()); }

  /// Returns once each number below `count` is handled. A caller that finds the pool busy does all of its own work.
  void run(uint64_t count, Task task, const void* data);

 private:
  struct alignas(64) Part {
    std::atomic<uint64_t> next = 0;
    uint64_t end = 0;
  };

  void serve(uint32_t thread);
  /// Waits for `job_` to differ from `last`, and updates that. False once the pool is stopping.
  bool await_job(uint64_t& last);
  void work(uint32_t thread);
  void stop();

  std::vector<Part> parts_;
  std::vector<std::thread> helpers_;
  std::mutex owner_;

  Task task_ = nullptr;
  const void* data_ = nullptr;
  uint64_t step_ = 1;
  alignas(64) std::atomic<uint64_t> job_ = 0;  // odd while helpers may join
  alignas(64) std::atomic<uint32_t> joined_ = 0;

  std::atomic<uint32_t> sleepers_ = 0;
  std::atomic<bool> stopping_ = false;
  std::mutex sleep_;
  std::condition_variable wake_;
};

}  // namespace weft::runtime
