// Making and comparing the dense bytes of tensors, the same way on every machine.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/plan.h"

namespace weft::worker {

struct StoredTensor {
  runtime::Shape shape;
  runtime::Blob data;
};

/// Uniform values: floats in [-1, 1), 8-bit integers and bools over their whole range, wider integers in [-128, 128)
/// or, if unsigned, [0, 256).
runtime::Bytes seeded_data(const runtime::TensorInfo& tensor, uint64_t seed);
void fill_seeded(DLDataType type, uint64_t seed, std::span<std::byte> data);

/// How far a tensor is from what was expected. Equal infinities, and NaN for NaN, count as equal; any other pair that
/// is not finite, as in a poisoned output, makes both errors infinite.
struct Difference {
  uint64_t unequal = 0;  // elements
  double max_error = 0;  // the largest absolute difference
  uint64_t worst_index = 0;
  double worst_actual = 0;
  double worst_expected = 0;
  double max_expected = 0;  // the largest finite magnitude expected, as a scale for max_error
  double relative_l2_error = 0;
};

Difference compare_data(DLDataType type, std::span<const std::byte> actual, std::span<const std::byte> expected);

}  // namespace weft::worker
