// deployment_benchmark [MODEL]: the time to compile a model to a library, to load it, and what a run adds to its
// launches.
#include <benchmark/benchmark.h>

#include <chrono>
#include <cstdio>
#include <functional>

#include "runtime/executable.h"
#include "runtime/opencl/driver.h"
#include "runtime/timing.h"
#include "tests/support/system.h"

namespace {

using namespace weft::runtime;
using weft::testing::shell_word;

void weft_compile(const std::string& model, const std::string& flags) {
  const auto result = weft::testing::shell(shell_word(WEFT_PROGRAM) + " compile " + shell_word(model) + " " + flags);
  if (result.status != 0) throw std::runtime_error(result.output);
}

/// Zeroed memory for each of the tensors, on the host and on the device.
struct Storage {
  Storage(const Context& context, const std::vector<TensorInfo>& tensors) {
    for (const TensorInfo& tensor : tensors) {
      const Bytes& zeros = memory.emplace_back(dense_bytes(tensor));
      cl_mem buffer = buffers.emplace_back(create_buffer(context.driver(), zeros.size(), tensor.name)).get();
      check(opencl().clEnqueueWriteBuffer(context.driver().queue.get(), buffer, CL_TRUE, 0, zeros.size(), zeros.data(),
                                          0, nullptr, nullptr),
            "clEnqueueWriteBuffer");
      on_host.push_back(host_tensor(tensor, zeros.data()));
      on_device.emplace_back(host_tensor(tensor, buffer)).device.device_type = kDLOpenCL;
    }
  }

  std::vector<Bytes> memory;
  std::vector<Handle<cl_mem>> buffers;
  std::vector<DLTensor> on_host;
  std::vector<DLTensor> on_device;
};

/// The three ways take turns, so that a change in the machine's speed touches all alike.
void compare_runs(benchmark::State& state, Executable& executable) {
  const Storage inputs(executable.context(), executable.plan().inputs);
  const Storage outputs(executable.context(), executable.plan().outputs);
  const std::function<void()> ways[] = {
      [&] { executable.run({inputs.on_device, outputs.on_device}); },
      [&] {
        executable.launch_all();
        executable.context().finish();
      },
      [&] { executable.run({inputs.on_host, outputs.on_host}); },
  };
  for (const auto& warm_up : ways) warm_up();
  std::vector<double> times[std::size(ways)];
  for ([[maybe_unused]] auto round : state) {
    for (size_t way = 0; way < std::size(ways); ++way) {
      const auto start = std::chrono::steady_clock::now();
      ways[way]();
      times[way].push_back(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
    }
  }
  const double bare = state.counters["bare_us"] = median(times[1]);
  state.counters["cl_mem_percent_more"] = 100 * (median(times[0]) / bare - 1);
  state.counters["host_percent_more"] = 100 * (median(times[2]) / bare - 1);
}

void add(const char* name, int iterations, const std::function<void(benchmark::State&)>& body) {
  benchmark::RegisterBenchmark(name, body)->Iterations(iterations)->UseRealTime()->Unit(benchmark::kMillisecond);
}

}  // namespace

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  const std::string model = argc > 1 ? argv[1] : "zoo:mobilenet_v2";
  const weft::testing::TemporaryFolder folder;
  const std::string plan = folder / "model.weft";
  weft_compile(model, "-o " + shell_word(plan));
  const std::shared_ptr<Context> context = Context::create();
  context->set_cache_dir(folder / "cache");
  Executable executable(context, read_plan(plan));
  benchmark::AddCustomContext("device", context->device().name);

  add("compile_to_library", 3, [&](benchmark::State& state) {
    for ([[maybe_unused]] auto round : state)
      weft_compile(model, "--target opencl --library " + shell_word(folder.path()));
  });
  add("load_with_warm_cache", 10, [&](benchmark::State& state) {
    for ([[maybe_unused]] auto round : state) const Executable loaded(context, read_plan(plan));
  });
  add("run_against_bare_launches", 100, [&](benchmark::State& state) { compare_runs(state, executable); });
  benchmark::RunSpecifiedBenchmarks();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
