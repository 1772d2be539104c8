// Trials per second through a real nats-server, with workers that take a fixed time and use no device.
#include <benchmark/benchmark.h>

#include <chrono>
#include <latch>
#include <thread>

#include "tests/runtime/sample_plan.h"
#include "tests/support/nats_server.h"
#include "worker/farm.h"
#include "worker/protocol.h"

namespace {

using namespace weft;

constexpr std::chrono::milliseconds trial_time{100};
constexpr int trials_per_worker = 20;

struct SimulatedDevice : worker::Carrier {
  runtime::Bytes exchange(std::span<const std::byte>, double) override {
    std::this_thread::sleep_for(trial_time);
    return worker::make_message(1.0);
  }
};

void farm_trials(benchmark::State& state) {
  const testing::NatsServer server;
  const worker::FarmAddress address{server.url(), "simulated"};
  std::atomic<bool> stop{false};
  std::latch ready(state.range());
  std::vector<std::jthread> workers(state.range());
  for (std::jthread& thread : workers) {
    thread = std::jthread([&] {
      serve_farm(
          address, [] { return std::make_unique<SimulatedDevice>(); }, stop,
          [&](const std::string& line) {
            if (line.starts_with("serving")) ready.count_down();
          });
    });
  }
  ready.wait();

  const runtime::Bytes request = worker::make_message(serialize_plan(testing::sample_plan()));
  for ([[maybe_unused]] auto round : state) {
    std::vector<std::jthread> clients(state.range());
    for (std::jthread& thread : clients) {
      thread = std::jthread([&] {
        const auto carrier = farm(address)();
        for (int i = 0; i < trials_per_worker; ++i) carrier->exchange(request, 10);
      });
    }
  }
  state.SetItemsProcessed(state.iterations() * state.range() * trials_per_worker);
  stop = true;
}

BENCHMARK(farm_trials)->ArgName("workers")->Arg(1)->Arg(32)->Iterations(1)->UseRealTime()->Unit(benchmark::kSecond);

}  // namespace

BENCHMARK_MAIN();
