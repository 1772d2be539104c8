// Small ONNX files for tests, written in protobuf's text format and encoded by protoc.
#pragma once

#include <string>
#include <vector>

#include "tests/support/system.h"
#include "weft/model.h"

namespace weft::testing {

class ModelText {
 public:
  explicit ModelText(int opset = 13) : opset_(opset) {}

  /// A negative extent is free.
  ModelText& input(const std::string& name, Type type, const Shape& shape);
  /// Each dimension is a number or a name.
  ModelText& named_input(const std::string& name, const std::vector<std::string>& dimensions, Type type = f32);
  ModelText& output(const std::string& name);
  ModelText& constant(const std::string& name, const Buffer& values);
  ModelText& node(const std::string& op, const std::vector<std::string>& inputs,
                  const std::vector<std::string>& outputs, const std::string& fields = "");
  /// Any other fields of the graph, or of the model.
  ModelText& in_graph(const std::string& fields);
  ModelText& in_model(const std::string& fields);

  /// Writes "model.onnx" in `folder`, and returns its path.
  std::string save(const TemporaryFolder& folder) const;
  Model load(const ModelOptions& options = {}) const;
  std::vector<Buffer> run(const std::vector<Buffer>& inputs, const ModelOptions& options = {}) const;
  /// What loading throws, or nothing.
  std::string error(const ModelOptions& options = {}) const;

 private:
  int opset_;
  std::string graph_;
  std::string model_;
};

// Attributes.
std::string integer(const std::string& name, std::int64_t value);
std::string integers(const std::string& name, const Shape& values);
std::string text(const std::string& name, const std::string& value);

/// What loading `path` throws, or nothing.
std::string load_error(const std::string& path, const ModelOptions& options = {});
std::vector<double> elements(const Buffer& buffer);

}  // namespace weft::testing
