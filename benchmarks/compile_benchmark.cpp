// How long the compiler takes over one kernel, which bounds how many candidates a search can try.

#include <benchmark/benchmark.h>

#include "schedules/lower/lower.h"
#include "schedules/verify/verify.h"
#include "tests/support/tiled_convolution.h"
#include "weft/compile.h"

namespace weft {
namespace {

/// Every split has a tail.
Schedule convolution() { return testing::tiled_convolution({3, 29, 29, 44}, 44); }

void lower_verify_emit(benchmark::State& state) {
  const Schedule schedule = convolution();
  const Target target = Target::named("nvidia-h100");
  for (auto _ : state) benchmark::DoNotOptimize(compile(schedule, target));
}

void lower(benchmark::State& state) {
  const Schedule schedule = convolution();
  const Target target = Target::named("nvidia-h100");
  for (auto _ : state) benchmark::DoNotOptimize(ir::lower(schedule, schedule.pipeline().outputs()[0], target));
}

void verify(benchmark::State& state) {
  const Schedule schedule = convolution();
  const Target target = Target::named("nvidia-h100");
  const ir::Kernel kernel = ir::lower(schedule, schedule.pipeline().outputs()[0], target);
  for (auto _ : state) ir::verify(kernel, target);
}

void report_median(benchmark::internal::Benchmark* benchmark) {
  benchmark->Unit(benchmark::kMillisecond)->Iterations(3)->Repetitions(21)->ReportAggregatesOnly();
}

BENCHMARK(lower_verify_emit)->Apply(report_median);
BENCHMARK(lower)->Apply(report_median);
BENCHMARK(verify)->Apply(report_median);

}  // namespace
}  // namespace weft

BENCHMARK_MAIN();
