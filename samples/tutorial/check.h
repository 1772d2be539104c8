#pragma once

#include <weft/compile.h>

#include <cstdio>

/// Compiles `schedule` for the default device, runs it on seeded inputs, and compares it with the reference evaluator.
inline bool check(const weft::Schedule& schedule, double tolerance, const std::vector<double>& params = {}) {
  const weft::Pipeline& pipeline = schedule.pipeline();
  const std::vector<weft::Buffer> inputs = weft::random_inputs(pipeline);
  weft::Jit run{schedule};
  const double error = weft::relative_error(run(inputs, params)[0], weft::evaluate(pipeline, inputs, params)[0]);
  std::printf("%s: relative error %.1e, %.1f us\n", pipeline.name().c_str(), error, run.time(inputs, params));
  return error <= tolerance;
}
