// Plans with lengths and state, written by hand.
#pragma once

#include "tests/runtime/sample_plan.h"

namespace weft::testing {

/// Appends the 2 x n input `x` to the 2 x past state `kept`, and gives the total of each row, plus 100. A negative
/// element fails a check.
inline runtime::Plan growing_plan() {
  using runtime::Argument;
  using enum runtime::Term::Operation;
  using Source = runtime::Length::Source;
  constexpr DLDataType f32{kDLFloat, 32, 1};
  enum : runtime::Formula { two, past, n, next };
  return {.name = "growing",
          .target = "opencl",
          .inputs = {{.name = "x", .type = f32, .shape = {2, 4}, .extents = {two, n}}},
          .outputs = {{"totals", f32, {2}}, {.name = "echo", .type = f32, .shape = {2, 4}, .extents = {two, n}}},
          .constants = {blob_of({100})},
          .arena_bytes = runtime::buffer_alignment,
          .kernels = {{"append", R"(
__kernel void append(__global const float* x, int n, int past, __global float* kept, __global float* echo,
                     __global uint* status) {
  int row = get_local_id(0), i = get_group_id(0);
  if (x[row * n + i] < 0) *status = 0;
  echo[row * n + i] = kept[row * 6 + past + i] = x[row * n + i];
})",
                       4, 2},
                      {"total", R"(
__kernel void total(__global const float* kept, int count, __global const float* start, __global float* totals) {
  float sum = *start;
  for (int i = 0; i < count; ++i) sum += kept[get_local_id(0) * 6 + i];
  totals[get_local_id(0)] = sum;
})",
                       1, 2}},
          .launches = {{.kernel = 0,
                        .label = "append",
                        .arguments = {Argument::input(0),
                                      Argument::formula(n),
                                      Argument::formula(past),
                                      Argument::state(0),
                                      Argument::output(1),
                                      {Argument::Kind::status}},
                        .checks = {"x is negative"},
                        .groups = n},
                       {.kernel = 1,
                        .label = "total",
                        .arguments = {Argument::state(0), Argument::formula(next), Argument::constant(0),
                                      Argument::output(0)}}},
          .state = {{.name = "kept", .type = f32, .shape = {2, 6}, .extents = {two, past}}},
          .lengths = {{"past", 0, 6, Source::state, 0, 1, next}, {"n", 0, 4, Source::input, 0, 1}},
          .terms = {{number, 2}, {length, 0}, {length, 1}, {add, 0, past, n}}};
}

/// The first `limit` elements of `x`, as far as they are positive.
inline runtime::Plan filtering_plan() {
  using runtime::Argument;
  using Source = runtime::Length::Source;
  constexpr DLDataType f32{kDLFloat, 32, 1};
  const Argument count = Argument::arena(runtime::buffer_alignment, sizeof(int32_t));
  return {.name = "filtering",
          .target = "opencl",
          .inputs = {{"x", f32, {4}}},
          .outputs = {{.name = "positive", .type = f32, .shape = {4}, .extents = {0}}},
          .scalars = {{"limit", {kDLInt, 32, 1}, int64_t{0}, int64_t{4}}},
          .arena_bytes = count.offset + count.size,
          .kernels = {{"keep", R"(
__kernel void keep(__global const float* x, int limit, __global int* count, ulong at, __global float* positive) {
  int found = 0;
  for (int i = 0; i < limit; ++i) if (x[i] > 0) positive[found++] = x[i];
  count[at / 4] = found;
})"}},
          .launches = {{0, "keep", 0, 0, {Argument::input(0), Argument::formula(1), count, Argument::output(0)}}},
          .lengths = {{.name = "count", .max = 4, .source = Source::computed, .place = count},
                      {"limit", 0, 4, Source::scalar}},
          .terms = {{runtime::Term::Operation::length, 0}, {runtime::Term::Operation::length, 1}}};
}

}  // namespace weft::testing
