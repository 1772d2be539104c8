#pragma once

// Whether a whole run gave what its source defines.

#include <string>
#include <vector>

#include "autoscheduler/tune/check.h"
#include "tools/build.h"

namespace weft::tools {

/// The state that a call with those inputs starts from.
std::vector<Buffer> starting_state(const Pipeline& pipeline, const Inputs& inputs);

/// How far rounding alone may move the element of an output that `difference` found worst.
double rounding_error_of(const Pipeline& pipeline, int output, const Inputs& inputs,
                         const worker::Difference& difference);

struct EndToEnd {
  std::vector<autoscheduler::Verdict> outputs;  // each `error` is relative, in the L2 norm. The next state follows
  std::vector<std::string> names;
  bool by_evaluator = true;
};

/// Compares `outputs`, and the state that the run left, with those of the source with nothing narrowed, on the same
/// inputs. The reference evaluator gives those if that takes at most `most_operations`, and else the device does, with
/// default schedules.
EndToEnd check_end_to_end(Workbench& bench, const Workbench::Ran& ran, const std::vector<Buffer>& outputs,
                          double most_operations);

/// Runs `source` with the records in that file on seeded inputs, and checks it from end to end. Says how that went, and
/// returns false if an output is wrong.
bool check_tuned(const Source& source, CommonFlags flags, const std::string& records);

}  // namespace weft::tools
