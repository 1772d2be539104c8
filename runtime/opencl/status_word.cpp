#include "runtime/opencl/status_word.h"

#include <algorithm>
#include <utility>

#include "runtime/opencl/driver.h"
#include "runtime/status_word.h"

namespace weft::runtime {
namespace {

constexpr const char* status_subject = "the status word";

void reset_words(cl_command_queue queue, const std::vector<cl_mem>& arena) {
  for (cl_mem buffer : arena) {
    check(opencl().clEnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, sizeof no_failed_check, &no_failed_check, 0, nullptr,
                                        nullptr),
          "clEnqueueWriteBuffer", status_subject);
  }
  check(opencl().clFinish(queue), "clFinish", status_subject);
}

}  // namespace

StatusWord::StatusWord(const Driver& driver, const Plan& plan, std::vector<cl_mem> arena)
    : queue_(driver.queue.get()), messages_(check_messages(plan)), arena_(std::move(arena)), words_(arena_.size()) {
  const OpenCl& cl = opencl();
  const size_t count = (watched_copies + 1) * words_;
  cl_int status = CL_SUCCESS;
  host_buffer_.reset(
      cl.clCreateBuffer(driver.context.get(), CL_MEM_ALLOC_HOST_PTR, count * sizeof(uint32_t), nullptr, &status));
  check(status, "clCreateBuffer", status_subject);
  // A queue of its own, so as not to wait for the application's work.
  const Handle<cl_command_queue> aside = driver.create_queue();
  reset_words(aside.get(), arena_);
  copies_ =
      static_cast<uint32_t*>(cl.clEnqueueMapBuffer(aside.get(), host_buffer_.get(), CL_TRUE, CL_MAP_READ | CL_MAP_WRITE,
                                                   0, count * sizeof(uint32_t), 0, nullptr, nullptr, &status));
  check(status, "clEnqueueMapBuffer", status_subject);
  std::fill_n(copies_, count, no_failed_check);
}

// In the queue's order, so the memory outlives the copies to it.
StatusWord::~StatusWord() {
  if (!is_process_exiting()) opencl().clEnqueueUnmapMemObject(queue_, host_buffer_.get(), copies_, 0, nullptr, nullptr);
}

void StatusWord::copy(size_t number, cl_event* event) {
  for (size_t i = 0; i < words_; ++i) {
    check(opencl().clEnqueueReadBuffer(queue_, arena_[i], CL_FALSE, 0, sizeof(uint32_t), copies_ + number * words_ + i,
                                       0, nullptr, i + 1 == words_ ? event : nullptr),
          "clEnqueueReadBuffer", status_subject);
  }
}

uint32_t StatusWord::code_in(size_t number) const {
  return *std::min_element(copies_ + number * words_, copies_ + (number + 1) * words_);
}

void StatusWord::fetch() { copy(fetched_copy, nullptr); }

void StatusWord::report_fetched() { report(code_in(fetched_copy)); }

void StatusWord::watch() {
  const size_t number = arrivals_[0] ? 1 : 0;
  cl_event event = nullptr;
  copy(number, &event);
  arrivals_[number].reset(event);
}

uint32_t StatusWord::watched_code() {
  for (size_t number = 0; number < watched_copies; ++number) {
    Handle<cl_event>& arrival = arrivals_[number];
    if (!arrival) continue;
    const auto state = WEFT_QUERY(cl_int, clGetEventInfo, arrival.get(), CL_EVENT_COMMAND_EXECUTION_STATUS);
    if (state > CL_COMPLETE) continue;
    if (state == CL_COMPLETE && code_in(number) != no_failed_check) return code_in(number);
    // A queue that has died says so to whoever waits for it.
    arrival.reset();
  }
  return no_failed_check;
}

void StatusWord::report_watched() { report(watched_code()); }

bool StatusWord::is_watching() { return watched_code() != no_failed_check || arrivals_[0] || arrivals_[1]; }

void StatusWord::report(uint32_t code) {
  if (code == no_failed_check) return;
  ++reported_;
  clear();
  throw_failed_check(messages_, code);
}

void StatusWord::clear() {
  reset_words(queue_, arena_);
  arrivals_ = {};
  std::fill_n(copies_, (watched_copies + 1) * words_, no_failed_check);
}

void WatchedWords::drop_settled() {
  std::erase_if(words_, [](const std::shared_ptr<StatusWord>& word) {
    const std::unique_lock lock(word->mutex, std::try_to_lock);
    return lock && !word->is_watching();
  });
}

void WatchedWords::add(const std::shared_ptr<StatusWord>& word) {
  const std::lock_guard lock(mutex_);
  if (std::ranges::find(words_, word) != words_.end()) return;
  // An application that never asks may still load and destroy any number of models.
  drop_settled();
  words_.push_back(word);
}

void WatchedWords::report() {
  const std::lock_guard lock(mutex_);
  drop_settled();
  for (const std::shared_ptr<StatusWord>& word : words_) {
    const std::lock_guard word_lock(word->mutex);
    word->report_watched();
  }
}

}  // namespace weft::runtime
