// A plan written by hand, so that the runtime and the worker are tested apart from the compiler.
#pragma once

#include <cstring>
#include <vector>

#include "runtime/plan.h"

namespace weft::testing {

inline constexpr int sample_rows = 4;
inline constexpr int sample_columns = 32;
inline constexpr int sample_size = sample_rows * sample_columns;

inline runtime::Blob blob_of(const std::vector<float>& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return std::make_shared<const runtime::Bytes>(bytes.begin(), bytes.end());
}

/// first, first + step, and so on.
inline std::vector<float> ramp(float first, float step, size_t size = sample_size) {
  std::vector<float> values(size);
  for (size_t i = 0; i < size; ++i) values[i] = first + step * static_cast<float>(i);
  return values;
}

/// result = image * gain + ramp(100, 1), in two kernels, with every kind of argument.
inline runtime::Plan sample_plan() {
  using runtime::Argument;
  constexpr DLDataType f32{kDLFloat, 32, 1};
  const Argument scaled = Argument::arena(runtime::buffer_alignment, sample_size * sizeof(float));
  return {.name = "sample",
          .target = "opencl",
          .inputs = {{"image", f32, {sample_rows, sample_columns}, runtime::Pitch{0, 64}}},
          .outputs = {{"result", f32, {sample_rows, sample_columns}, {}, runtime::Quantization{0.5F, 3}}},
          .scalars = {{"gain", f32, 0.0, 10.0}},
          .constants = {blob_of(ramp(100, 1))},
          .arena_bytes = scaled.offset + scaled.size,
          .kernels = {{"scale", R"(
__kernel __attribute__((reqd_work_group_size(128, 1, 1)))
void scale(__global const float* restrict image, int pitch, float gain, __global float* restrict scaled, ulong at) {
  int i = get_global_id(0);
  scaled[at / 4 + i] = image[i / 32 * pitch + i % 32] * gain;
})",
                       1, 128},
                      {"shift", R"(
__kernel __attribute__((reqd_work_group_size(16, 1, 1)))
void shift(__global const float4* restrict scaled, ulong at, __global const float4* restrict bias,
           __global float4* restrict result) {
  int i = get_global_id(0);
  result[i] = scaled[at / 16 + i] + bias[i];
})",
                       2, 16}},
          .launches = {{0, "scale", 128, 1024, {Argument::input(0), Argument::pitch(0), Argument::scalar(0), scaled}},
                       {1, "shift", 128, 1536, {scaled, Argument::constant(0), Argument::output(0)}}}};
}

/// Its result for the image ramp(0, 1).
inline std::vector<float> sample_result(float gain) { return ramp(100, gain + 1); }

}  // namespace weft::testing
