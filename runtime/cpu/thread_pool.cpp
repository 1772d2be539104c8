#include "runtime/cpu/thread_pool.h"

#include <algorithm>
#include <chrono>

namespace weft::runtime {
namespace {

// Waking a thread takes as long as a small kernel, so one that has just worked waits awake for the next.
constexpr std::chrono::microseconds stay_awake{300};
constexpr int spins_between_yields = 256;
constexpr uint64_t steps_in_part = 16;

/// Spins for a moment. Every so often it lets others run, and then returns true.
bool relax(int& spins) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
  if (++spins < spins_between_yields) return false;
  spins = 0;
  std::this_thread::yield();
  return true;
}

}  // namespace

ThreadPool::ThreadPool(uint32_t threads) : parts_(std::max(threads, 1U)) {
  try {
    for (uint32_t thread = 1; thread < threads; ++thread) helpers_.emplace_back([this, thread] { serve(thread); });
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  {
    const std::lock_guard lock(sleep_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::run(uint64_t count, Task task, const void* data) {
  std::unique_lock owning(owner_, std::defer_lock);
  if (count == 1 || helpers_.empty() || !owning.try_lock()) return task(data, 0, 0, count);

  task_ = task;
  data_ = data;
  step_ = std::max<uint64_t>(count / size() / steps_in_part, 1);
  uint64_t start = 0;
  for (uint32_t thread = 0; thread < size(); ++thread) {
    parts_[thread].next.store(start, std::memory_order_relaxed);
    parts_[thread].end = start += count / size() + (thread < count % size());
  }
  ++job_;
  if (sleepers_ > 0) {
    const std::lock_guard lock(sleep_);
    wake_.notify_all();
  }
  work(0);
  // A helper that comes too late is not waited for: on a busy machine it may not run for milliseconds.
  ++job_;
  for (int spins = 0; joined_ > 0;) relax(spins);
}

void ThreadPool::work(uint32_t thread) {
  for (uint32_t i = 0; i < size(); ++i) {
    Part& part = parts_[(thread + i) % size()];
    for (uint64_t first = 0; (first = part.next.fetch_add(step_, std::memory_order_relaxed)) < part.end;) {
      task_(data_, thread, first, std::min(first + step_, part.end));
    }
  }
}

bool ThreadPool::await_job(uint64_t& last) {
  const auto has_news = [&] {
    const uint64_t job = job_;
    if (job == last) return stopping_.load();
    last = job;
    return true;
  };
  const auto deadline = std::chrono::steady_clock::now() + stay_awake;
  for (int spins = 0; !has_news();) {
    if (!relax(spins) || std::chrono::steady_clock::now() < deadline) continue;
    std::unique_lock lock(sleep_);
    ++sleepers_;
    wake_.wait(lock, has_news);
    --sleepers_;
    break;
  }
  return !stopping_;
}

void ThreadPool::serve(uint32_t thread) {
  for (uint64_t job = 0; await_job(job);) {
    if (job % 2 == 0) continue;
    ++joined_;
    if (job_ == job) work(thread);
    --joined_;
  }
}

}  // namespace weft::runtime
