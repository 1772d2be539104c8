// Devices that allow less than a plan was made for, and buffers that share memory.
#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "runtime/bundle.h"
#include "runtime/opencl/arena.h"
#include "runtime/opencl/driver.h"
#include "tests/runtime/sample_plan.h"
#include "tests/support/opencl_shim.h"

namespace weft::runtime {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::Le;
using ::testing::ThrowsMessage;
using namespace weft::testing;

constexpr size_t sample_bytes = sample_size * sizeof(float);

/// A chain of launches over `places`, each of which reverses its tensor and adds one. In place, that goes wrong.
Plan reversing_plan(const std::vector<Argument>& places = {}) {
  const TensorInfo tensor{"x", {kDLFloat, 32, 1}, {sample_size}};
  Plan plan{.name = "reverse", .target = "opencl", .inputs = {tensor}, .outputs = {tensor}, .kernels = {{"flip", R"(
__kernel void flip(__global const float* from, ulong from_at, __global float* to, ulong to_at) {
  for (int i = 0; i < 128; ++i) to[to_at / 4 + i] = from[from_at / 4 + 127 - i] + 1;
})"}}};
  plan.launches.push_back({.arguments = {Argument::input(0), {Argument::Kind::zero}}});
  for (const Argument& place : places) {
    plan.launches.back().arguments.push_back(place);
    plan.launches.push_back({.arguments = {place}});
    plan.arena_bytes = std::max(plan.arena_bytes, place.offset + place.size);
  }
  plan.launches.back().arguments.push_back(Argument::output(0));
  plan.launches.back().arguments.push_back({Argument::Kind::zero});
  return plan;
}

std::vector<float> run_on_ramp(Executable& executable) {
  const Plan& plan = executable.plan();
  const std::vector<float> image = ramp(0, 1);
  std::vector<float> result(sample_size);
  const DLTensor input = host_tensor(plan.inputs[0], image.data());
  const DLTensor output = host_tensor(plan.outputs[0], result.data());
  const Number gain = 2.0;
  executable.run({{&input, 1}, {&output, 1}, {&gain, plan.scalars.size()}});
  return result;
}

TEST(SubBuffers, AnOutputOverItsInputGetsTheRightValues) {
  const auto context = Context::create();
  cl_command_queue queue = context->driver().queue.get();
  Executable executable(context, reversing_plan(), {.use_cache = false});
  const Handle<cl_mem> whole = create_buffer(context->driver(), 4 * sample_bytes, "a test");
  const auto part = [&](size_t origin) {
    const cl_buffer_region region{origin, sample_bytes};
    cl_int status = CL_SUCCESS;
    Handle<cl_mem> buffer(clCreateSubBuffer(whole.get(), 0, CL_BUFFER_CREATE_TYPE_REGION, &region, &status));
    check(status, "clCreateSubBuffer");
    return buffer;
  };
  const Handle<cl_mem> first = part(0), twin = part(0), second = part(sample_bytes);
  const std::pair<cl_mem, cl_mem> pairs[] = {
      {whole.get(), first.get()}, {first.get(), whole.get()}, {first.get(), twin.get()}, {first.get(), second.get()}};
  for (const auto& [from, to] : pairs) {
    std::vector<float> values = ramp(0, 1);
    check(clEnqueueWriteBuffer(queue, from, CL_TRUE, 0, sample_bytes, values.data(), 0, nullptr, nullptr), "write");
    DLTensor input = host_tensor(executable.plan().inputs[0], from);
    DLTensor output = host_tensor(executable.plan().outputs[0], to);
    input.device.device_type = output.device.device_type = kDLOpenCL;
    executable.run({{&input, 1}, {&output, 1}});
    check(clEnqueueReadBuffer(queue, to, CL_TRUE, 0, sample_bytes, values.data(), 0, nullptr, nullptr), "read");
    EXPECT_EQ(values, ramp(sample_size, -1));
  }
}

TEST(Bundles, PassOverAPlanOnlyIfItsLaunchIsRefused) {
  Plan narrow = reversing_plan();
  narrow.target = "narrow";
  const Bundle bundle = make_bundle(std::vector{sample_plan(), narrow});
  const auto context = Context::create();
  for (const int status : {CL_INVALID_WORK_GROUP_SIZE, CL_OUT_OF_RESOURCES}) {
    const ScopedFaults refuses({.launch_threads = 48, .launch_status = status});
    Executable executable = load_bundle(context, bundle.plans, nullptr);
    EXPECT_EQ(executable.plan().target, "narrow");
    EXPECT_EQ(run_on_ramp(executable), ramp(sample_size, -1));
  }
  const long launches = shim().launches;
  EXPECT_EQ(load_bundle(context, bundle.plans, nullptr).plan().target, "opencl");
  EXPECT_EQ(shim().launches, launches) << "nothing was in doubt";

  const ScopedFaults understates({.kernel_threads = 8});
  Executable executable = load_bundle(context, bundle.plans, nullptr);
  EXPECT_EQ(executable.plan().target, "opencl");
  EXPECT_EQ(run_on_ramp(executable), sample_result(2));
}

TEST(Arenas, LargerThanTheLargestBufferRun) {
  const Plan plan = reversing_plan({Argument::arena(0, sample_bytes), Argument::arena(sample_bytes, sample_bytes),
                                    Argument::arena(0, sample_bytes)});
  {
    const ScopedFaults faults({.buffer_bytes = sample_bytes + 100});
    Executable executable(Context::create(), plan, {.use_cache = false});
    EXPECT_EQ(run_on_ramp(executable), ramp(4, 1));
    executable.poison();
  }
  const ScopedFaults faults({.buffer_bytes = sample_bytes - 1});
  EXPECT_THAT([&] { Executable(Context::create(), plan); },
              ThrowsMessage<Error>(AllOf(HasSubstr("CL_INVALID_BUFFER_SIZE"), HasSubstr("the arena (512 bytes)"))));
}

TEST(Arenas, DividedKeepLiveTensorsApart) {
  constexpr int launches = 60;
  constexpr uint64_t limit = 3200;
  for (int seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    std::vector<ArenaSlot> slots;
    for (int first = 0; first + 8 < launches; ++first) {
      slots.push_back({random() % 7 * 499, first, first + 1 + static_cast<int>(random() % 7)});
    }
    Plan plan{.launches = std::vector<Launch>(launches)};
    if (seed % 2 == 1) plan.launches[0].checks = {"a check"};
    plan.arena_bytes = plan_arena(slots, status_bytes(plan));
    for (const ArenaSlot& slot : slots) {
      for (const int launch : {slot.first, slot.last})
        plan.launches[launch].arguments.push_back(Argument::arena(slot.offset, slot.bytes));
    }
    const std::vector<uint64_t> sizes = divide_arena(plan, limit);
    EXPECT_THAT(sizes, Each(Le(limit)));
    EXPECT_LE(std::reduce(sizes.begin(), sizes.end()), plan.arena_bytes * 3 / 2);

    std::vector<size_t> taken(launches);
    std::vector<Argument> places;
    for (const ArenaSlot& slot : slots) {
      const Argument written = plan.launches[slot.first].arguments[taken[slot.first]++];
      const Argument read = plan.launches[slot.last].arguments[taken[slot.last]++];
      ASSERT_EQ(std::pair(written.index, written.offset), std::pair(read.index, read.offset));
      ASSERT_EQ(written.offset % buffer_alignment, 0);
      ASSERT_GE(written.offset, status_bytes(plan));
      ASSERT_LE(written.offset + written.size, sizes.at(written.index));
      for (size_t other = 0; other < places.size(); ++other) {
        if (slots[other].last < slot.first || places[other].index != written.index) continue;
        ASSERT_GE(std::max(places[other].offset, written.offset),
                  std::min(places[other].offset + places[other].size, written.offset + written.size));
      }
      places.push_back(written);
    }
  }
}

}  // namespace
}  // namespace weft::runtime
