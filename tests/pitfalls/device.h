#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <vector>

#include "tests/support/batch.h"

namespace weft::testing {

/// Runs the calls in one program on the default device.
inline std::vector<std::vector<Buffer>> run_on_device(const std::vector<Call>& calls) {
  return run_together(runtime::Context::create(), calls);
}

/// Whether the device is Oclgrind's interpreter, for which large cases are too slow.
inline bool is_simulated() { return std::getenv("OCLGRIND_DATA_RACES") != nullptr; }

/// Each schedule, compiled for the safe profile, gives what the evaluator gives on seeded inputs.
inline void expect_evaluated(const std::vector<Schedule>& schedules, double tolerance = 0) {
  std::vector<Call> calls;
  for (const Schedule& s : schedules) calls.push_back({compile(s, Target{}), random_inputs(s.pipeline())});
  const std::vector<std::vector<Buffer>> results = run_on_device(calls);
  for (std::size_t i = 0; i < calls.size(); ++i) {
    const std::vector<Buffer> expected = evaluate(schedules[i].pipeline(), calls[i].inputs);
    for (std::size_t j = 0; j < expected.size(); ++j) {
      EXPECT_LE(relative_error(results[i][j], expected[j]), tolerance) << to_string(schedules[i]);
    }
  }
}

inline int occurrences(const std::string& text, const std::string& part) {
  int count = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

}  // namespace weft::testing
