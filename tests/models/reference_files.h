// Folders that hold a model, its inputs and the outputs of its own runtime.
#pragma once

#include <gtest/gtest.h>

#include <fstream>
#include <iterator>
#include <sstream>

#include "dsl/error.h"
#include "dsl/types.h"
#include "weft/model.h"

namespace weft::testing {

inline std::string read_text(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  EXPECT_TRUE(file.is_open()) << path;
  return {std::istreambuf_iterator<char>(file), {}};
}

inline Shape npy_shape(const std::string& path) {
  const std::string file = read_text(path);
  std::istringstream tuple(file.substr(file.find('(', 10) + 1, 200));
  Shape shape;
  for (std::int64_t extent = 0; tuple >> extent;) {
    shape.push_back(extent);
    if (tuple.get() != ',') break;
  }
  return shape;
}

/// The elements of a .npy file, which must have the type of `like`, and its shape if that is static.
inline Buffer read_npy(const std::string& path, const Tensor& like) {
  const std::string file = read_text(path), header = file.substr(0, file.find('\n', 10));
  const char kind = like.type() == boolean ? 'b' : to_string(like.type())[0];
  const Shape shape = like.extents().is_static() ? like.shape() : npy_shape(path);
  std::vector<std::string> extents;
  for (std::int64_t extent : shape) extents.push_back(std::to_string(extent));
  const std::string description = fmt::format("{}{}', 'fortran_order': False, 'shape': ({}{})", kind,
                                              size_of(like.type()), join(extents), like.rank() == 1 ? "," : "");
  if (header.find(description) == std::string::npos)
    throw std::runtime_error(fmt::format("{} is {}, not {}", path, header.substr(10, 70), description));
  Buffer buffer(like.type(), shape);
  file.copy(reinterpret_cast<char*>(buffer.bytes().data()), buffer.bytes().size(), header.size() + 1);
  return buffer;
}

inline std::vector<Buffer> read_inputs(const std::string& folder, const Pipeline& pipeline) {
  std::vector<Buffer> inputs;
  for (const Tensor& input : pipeline.inputs())
    inputs.push_back(read_npy(fmt::format("{}/input_{}.npy", folder, inputs.size()), input));
  return inputs;
}

/// Floats may differ by the relative error `tolerance`, and integers by `steps`.
inline void expect_outputs(const std::string& folder, const Model& model, const std::vector<Buffer>& outputs,
                           double tolerance, int steps = 0) {
  for (std::size_t i = 0; i < model.own_outputs; ++i) {
    const Buffer expected = read_npy(fmt::format("{}/output_{}.npy", folder, i), model.pipeline.outputs()[i]);
    ASSERT_EQ(outputs[i].shape(), expected.shape()) << folder;
    if (is_float(expected.type())) {
      EXPECT_LE(relative_error(outputs[i], expected), tolerance) << folder;
      continue;
    }
    // A double lacks the last bits of an i64.
    EXPECT_TRUE(steps > 0 || outputs[i] == expected) << folder;
    double largest = 0;
    int count = 0;
    for (std::int64_t j = 0; j < expected.size(); ++j) {
      largest = std::max(largest, std::abs(outputs[i].get(j) - expected.get(j)));
      count += outputs[i].get(j) != expected.get(j);
    }
    EXPECT_LE(largest, steps) << folder << ": " << count << " of " << expected.size() << " differ";
  }
}

}  // namespace weft::testing
