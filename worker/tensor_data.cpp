#include "worker/tensor_data.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "runtime/error.h"
#include "runtime/opencl/api.h"
// After the header that sets the OpenCL version.
#include <CL/cl_half.h>

namespace weft::worker {
namespace {

/// The bits of one element, in the low bytes.
uint64_t random_element(DLDataType type, uint64_t random) {
  const auto byte = static_cast<uint8_t>(random >> 56);
  if (type.code == kDLUInt) return byte;
  if (type.code == kDLInt) return static_cast<uint64_t>(int64_t{byte} - 128);
  if (type.code != kDLFloat) return byte & 1;
  const float value = static_cast<float>(random >> 40) / (1 << 23) - 1;
  if (type.bits == 16) return cl_half_from_float(value, CL_HALF_RTZ);
  uint32_t bits = 0;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

template <class T>
T load(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

double value_at(DLDataType type, const std::byte* from) {
  if (type.code == kDLFloat) return type.bits == 16 ? cl_half_to_float(load<cl_half>(from)) : load<float>(from);
  const bool is_signed = type.code == kDLInt;
  switch (type.bits) {
    case 8: return is_signed ? load<int8_t>(from) : load<uint8_t>(from);
    case 16: return is_signed ? load<int16_t>(from) : load<uint16_t>(from);
    case 32: return is_signed ? load<int32_t>(from) : int64_t{load<uint32_t>(from)};
    default: return is_signed ? static_cast<double>(load<int64_t>(from)) : static_cast<double>(load<uint64_t>(from));
  }
}

}  // namespace

void fill_seeded(DLDataType type, uint64_t seed, std::span<std::byte> data) {
  // Copying is faster than drawing. With a prime period, a wrong stride still reads other values.
  constexpr size_t period = 1'000'003;
  // The standard fixes this engine's output, though not that of its distributions.
  std::mt19937_64 engine(seed);
  const size_t width = type.bits / 8, drawn = std::min(data.size(), period * width);
  for (size_t at = 0; at < drawn; at += width) {
    const uint64_t element = random_element(type, engine());
    std::memcpy(&data[at], &element, width);
  }
  for (size_t at = drawn; at < data.size(); at += drawn)
    std::memcpy(&data[at], data.data(), std::min(drawn, data.size() - at));
}

runtime::Bytes seeded_data(const runtime::TensorInfo& tensor, uint64_t seed) {
  runtime::Bytes data(runtime::dense_bytes(tensor));
  fill_seeded(tensor.type, seed, data);
  return data;
}

Difference compare_data(DLDataType type, std::span<const std::byte> actual, std::span<const std::byte> expected) {
  if (actual.size() != expected.size()) {
    throw runtime::Error(WEFT_INVALID_ARGUMENT, "cannot compare a tensor of " + std::to_string(actual.size()) +
                                                    " bytes with one of " + std::to_string(expected.size()));
  }
  Difference difference;
  double squared_error = 0;
  double squared_expected = 0;
  const size_t width = type.bits / 8;
  for (size_t at = 0; at + width <= actual.size(); at += width) {
    const double got = value_at(type, &actual[at]);
    const double wanted = value_at(type, &expected[at]);
    if (std::isfinite(wanted)) {
      difference.max_expected = std::max(difference.max_expected, std::abs(wanted));
      squared_expected += wanted * wanted;
    }
    // Unequal 64-bit integers can round to the same double.
    const bool hidden = width == 8 && load<uint64_t>(&actual[at]) != load<uint64_t>(&expected[at]);
    if ((got == wanted && !hidden) || (std::isnan(got) && std::isnan(wanted))) continue;
    const double error = got == wanted ? 1 : std::isfinite(got - wanted) ? std::abs(got - wanted) : INFINITY;
    ++difference.unequal;
    squared_error += error * error;
    if (error > difference.max_error) {
      difference.max_error = error;
      difference.worst_index = at / width;
      difference.worst_actual = got;
      difference.worst_expected = wanted;
    }
  }
  difference.relative_l2_error = std::sqrt(squared_error / (squared_expected > 0 ? squared_expected : 1));
  return difference;
}

}  // namespace weft::worker
