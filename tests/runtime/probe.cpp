// An application for the tests that need a process of their own. It fails unless every result is right.
//
//   runtime_probe once [DRIVER_VERSION] | threads | exit-with-models
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string_view>
#include <thread>

#include "runtime/bundle.h"
#include "tests/runtime/sample_plan.h"
#include "tests/support/opencl_shim.h"
#include "weft/runtime.hpp"

namespace {

using namespace weft;
using namespace weft::testing;

rt::Model load(const rt::Context& context) {
  const runtime::Bytes plan = serialize_plan(sample_plan());
  return {context, plan.data(), plan.size()};
}

void require_result(const std::vector<float>& result, float gain) {
  if (result == sample_result(gain)) return;
  std::puts("wrong result");
  std::exit(1);
}

void run(rt::Model& model, float gain) {
  const std::vector<float> image = ramp(0, 1);
  std::vector<float> result(sample_size);
  model.run({rt::host_tensor(model.inputs()[0], image.data())}, {rt::host_tensor(model.outputs()[0], result.data())},
            {{.real = gain}});
  require_result(result, gain);
}

void call_as_stub(const rt::Context& context, const runtime::Bytes& bytes, float gain) {
  const runtime::Plan plan = sample_plan();
  const std::vector<float> image = ramp(0, 1);
  std::vector<float> result(sample_size);
  const DLTensor input = host_tensor(plan.inputs[0], image.data());
  const DLTensor output = host_tensor(plan.outputs[0], result.data());
  const DLTensor* const tensors[] = {&input, &output};
  const weft_scalar scalar{.real = gain};
  rt::check(weft_stub_call(context.get(), bytes.data(), bytes.size(), nullptr, tensors, &scalar));
  require_result(result, gain);
}

void run_once() {
  rt::Context context;
  context.set_log([](void*, weft_log_level level, const char* message) { std::printf("log %d: %s\n", level, message); },
                  nullptr);
  rt::Model model = load(context);
  run(model, 2);
  std::printf("source=%ld binary=%ld\n", shim().source_programs.load(), shim().binary_programs.load());
}

/// Half of the threads share a context, and all share one stub.
void run_threads() {
  const rt::Context shared;
  const runtime::Bytes stub_plan = runtime::make_bundle(std::vector{sample_plan()}).plans;
  std::vector<std::jthread> threads(8);
  for (size_t t = 0; t < threads.size(); ++t) {
    threads[t] = std::jthread([&, t] {
      const std::optional<rt::Context> own = t % 2 ? std::optional(rt::Context()) : std::nullopt;
      rt::Model model = load(own ? *own : shared);
      for (size_t i = 0; i < 100; ++i) {
        run(model, static_cast<float>((t + i) % 10));
        call_as_stub(shared, stub_plan, static_cast<float>(t));
      }
    });
  }
}

std::optional<rt::Model> made_before_the_driver;

void exit_with_models() {
  static const rt::Context context;
  static rt::Model made_after_the_driver = load(context);
  made_before_the_driver = load(context);
  run(made_after_the_driver, 2);
  run(*made_before_the_driver, 3);
  shim().faults.abort_on_call = true;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view scenario = argc > 1 ? argv[1] : "";
  if (argc > 2) shim().faults.driver_version = argv[2];
  if (scenario == "once") run_once();
  if (scenario == "threads") run_threads();
  if (scenario == "exit-with-models") exit_with_models();
  std::printf("live=%ld\n", shim().live_objects.load());
  return 0;
} catch (const rt::Error& error) {
  std::printf("status %d: %s\n", error.status(), error.what());
  return 3;
}
