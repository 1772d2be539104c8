#pragma once

// Whether what a kernel computed is right.

#include <cstdint>
#include <string>
#include <vector>

#include "weft/pipeline.h"
#include "worker/tensor_data.h"

namespace weft::autoscheduler {

struct Verdict {
  std::int64_t points = 0;
  double error = 0;   // the largest, over the largest magnitude expected
  std::string fault;  // empty if it passed
  bool only_nan = false;

  /// NaN is also what a kernel leaves where it writes nothing, so that two NaNs agree shows nothing.
  void fail_as_only_nan();
};

/// How far two correct schedules of a pipeline may differ, given that they add in different orders.
class Tolerance {
 public:
  Tolerance(const Pipeline& pipeline, int output);

  /// On a comparison of that many elements. A difference up to `rounding` passes, however small the elements are.
  Verdict judge(const worker::Difference& difference, std::int64_t points, double rounding = 0) const;

 private:
  double relative_ = 0;      // to the largest magnitude
  double least_step_ = 0;    // between two values of the output's type
  bool off_by_one_ = false;  // integers that are rounded from floats
};

/// How far rounding alone may move the element of the first output at `position`.
double rounding_error_at(const Pipeline& pipeline, std::int64_t position, const std::vector<Buffer>& inputs,
                         const std::vector<double>& params);

/// "element 3 is 1, not 2".
std::string worst_element(const worker::Difference& difference);
bool is_all_nan(const Buffer& values);

struct Sampling {
  std::int64_t points = 64;  // every element is checked if there are no more
  double seconds = 0.1;      // after which it stops short of `points`
};

/// Compares the first output of `pipeline` with the reference evaluator: at its ends, at its largest element, where it
/// is NaN, and at random.
Verdict check_samples(const Pipeline& pipeline, const std::vector<Buffer>& inputs, const std::vector<double>& params,
                      const Buffer& actual, const Sampling& sampling);

/// For a param that nobody gave a value: the middle of its range.
double typical_value(Type type, double min, double max);

Buffer to_buffer(const runtime::TensorInfo& tensor, const runtime::Bytes& bytes);
runtime::Blob to_blob(const Buffer& buffer);

/// Since some fixed time.
double clock_seconds();

}  // namespace weft::autoscheduler
