// The thread pool, and a CPU plan's arguments.
#include <gmock/gmock.h>

#include <thread>

#include "codegen/plan/module.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/executable.h"

namespace weft::runtime {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

std::vector<int> visits(ThreadPool& pool, uint64_t count) {
  std::vector<int> counts(count);
  int* const start = counts.data();
  const auto visit = [](const void* data, uint32_t, uint64_t first, uint64_t end) {
    for (uint64_t i = first; i < end; ++i) ++(*static_cast<int* const*>(data))[i];
  };
  pool.run(count, visit, &start);
  return counts;
}

TEST(ThreadPool, HandlesEachNumberOnceForCallersThatShareIt) {
  for (const uint32_t threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    std::vector<std::jthread> callers(3);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        for (uint64_t count = 1; count < 400; ++count) ASSERT_THAT(visits(pool, count), Each(1));
      });
    }
  }
}

TEST(ThreadPool, WakesItsHelpersAfterAPause) {
  ThreadPool pool(2);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  // Neither call returns until both have begun.
  const auto meet = [](const void* data, uint32_t thread, uint64_t, uint64_t) {
    std::atomic<int>& present = **static_cast<std::atomic<int>* const*>(data);
    for (present |= 1 << thread; present != 3;) std::this_thread::yield();
  };
  std::atomic<int> present = 0;
  std::atomic<int>* const address = &present;
  pool.run(2, meet, &address);
  EXPECT_EQ(present, 3);
}

class CpuPlan : public ::testing::Test {
 protected:
  static Plan reversing_plan() {
    const Tensor rows = placeholder("rows", i32, {2, 4}, RowPitch{.axis = 0, .max = 8});
    const Param gain{"gain", i32, -5, 5};
    const Axis y{"y", 2}, x{"x", 4};
    const Tensor out = compute("out", {y, x}, rows(1 - y, x) * gain);
    Schedule s{Pipeline{"reverse", {rows}, {out}, {gain}}};
    s[out].parallel({y}).vectorize(x);
    return compile(s, Target::named("cpu")).state().plan;
  }

  void run(DLTensor input, void* output) {
    const DLTensor result = host_tensor(executable.plan().outputs[0], output);
    const Number gain = int64_t{-2};
    executable.run({{&input, 1}, {&result, 1}, {&gain, 1}});
  }

  Executable executable{Context::create("cpu"), parse_plan(serialize_plan(reversing_plan()))};
  std::vector<int32_t> numbers{0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
};

TEST_F(CpuPlan, TakesAPitchAndAnOutputThatOverlapsItsInput) {
  int64_t strides[] = {5, 1};
  DLTensor input = host_tensor(executable.plan().inputs[0], numbers.data());
  input.strides = strides;
  input.byte_offset = sizeof(int32_t);
  run(input, numbers.data());
  EXPECT_THAT(numbers, ElementsAre(-12, -14, -16, -18, -2, -4, -6, -8, 8, 9));
}

TEST_F(CpuPlan, RefusesAnOpenClBuffer) {
  DLTensor input = host_tensor(executable.plan().inputs[0], numbers.data());
  input.device.device_type = kDLOpenCL;
  EXPECT_THAT([&] { run(input, numbers.data()); },
              ThrowsMessage<Error>(HasSubstr("'rows' of 'reverse' must be on kDLCPU")));
}

TEST_F(CpuPlan, RefusesAPlanWithoutItsCode) {
  Plan plan = reversing_plan();
  plan.code.clear();
  EXPECT_THAT([&] { Executable(Context::create("cpu"), plan); }, ThrowsMessage<Error>(HasSubstr("lacks the code")));
}

}  // namespace
}  // namespace weft::runtime
