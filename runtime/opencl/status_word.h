// How the host learns of the status word (runtime/status_word.h) on an OpenCL device.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "runtime/opencl/api.h"
#include "runtime/plan.h"

namespace weft::runtime {

struct Driver;

/// The word of a plan on an OpenCL device. It keeps its value from run to run until that is reported. A run's word is
/// copied to the host behind its launches, so looking at it costs no wait of its own. Hold `mutex` to use any member.
class StatusWord {
 public:
  /// Each buffer of the arena starts with a word.
  StatusWord(const Driver& driver, const Plan& plan, std::vector<cl_mem> arena);
  StatusWord(const StatusWord&) = delete;
  StatusWord& operator=(const StatusWord&) = delete;
  ~StatusWord();

  /// For a caller who will wait for the queue: queues the copy, and then throws if it shows a failure.
  void fetch();
  void report_fetched();

  /// For one who will not: the same, but the report looks only at copies that have arrived.
  void watch();
  void report_watched();
  /// Whether a report may yet throw.
  bool is_watching();

  /// How many reports have thrown.
  uint64_t reported() const { return reported_; }

  /// Forgets the failures of all the runs that were queued, and waits for them.
  void clear();
  /// Call this when the arena is released. Copies that were queued are still reported.
  void forget_arena() { arena_.clear(); }

  std::mutex mutex;

 private:
  // Runs may be queued faster than they finish, so the first copy is left to arrive, and later ones go to the second.
  static constexpr size_t watched_copies = 2;
  static constexpr size_t fetched_copy = watched_copies;

  void copy(size_t number, cl_event* event);
  uint32_t code_in(size_t number) const;
  uint32_t watched_code();
  void report(uint32_t code);

  cl_command_queue queue_;
  std::vector<std::string> messages_;
  std::vector<cl_mem> arena_;
  uint64_t reported_ = 0;
  size_t words_;  // in each copy
  Handle<cl_mem> host_buffer_;
  uint32_t* copies_ = nullptr;  // mapped from it, as a driver may make a copy to other memory wait
  std::array<Handle<cl_event>, watched_copies> arrivals_;
};

/// The words of a queue's runs that nobody waited for, each kept until its run has been looked at. Threads may share
/// it.
class WatchedWords {
 public:
  void add(const std::shared_ptr<StatusWord>& word);
  /// Throws Error (WEFT_CHECK_FAILED) if such a run has finished and failed a check.
  void report();

 private:
  void drop_settled();

  std::mutex mutex_;  // taken before a word's own
  std::vector<std::shared_ptr<StatusWord>> words_;
};

}  // namespace weft::runtime
