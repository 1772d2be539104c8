#include "tests/models/onnx/model_text.h"

#include <fmt/core.h>

#include <stdexcept>

#include "models/onnx/model_file.h"

namespace weft::testing {
namespace {

int number_of(Type type) { return static_cast<int>(onnx::to_data_type(type)); }

}  // namespace

ModelText& ModelText::input(const std::string& name, Type type, const Shape& shape) {
  std::vector<std::string> dimensions;
  for (const std::int64_t extent : shape) dimensions.push_back(extent < 0 ? "free" : std::to_string(extent));
  return named_input(name, dimensions, type);
}

ModelText& ModelText::named_input(const std::string& name, const std::vector<std::string>& dimensions, Type type) {
  std::string fields;
  for (const std::string& each : dimensions)
    fields += each[0] <= '9' ? "dim { dim_value: " + each + " } " : "dim { dim_param: '" + each + "' } ";
  return in_graph(fmt::format("input {{ name: '{}' type {{ tensor_type {{ elem_type: {} shape {{ {} }} }} }} }}", name,
                              number_of(type), fields));
}

ModelText& ModelText::output(const std::string& name) { return in_graph("output { name: '" + name + "' }"); }

ModelText& ModelText::constant(const std::string& name, const Buffer& values) {
  std::string fields = fmt::format("name: '{}' data_type: {} raw_data: '", name, number_of(values.type()));
  for (const std::byte byte : values.bytes()) fields += fmt::format("\\{:03o}", static_cast<int>(byte));
  fields += "'";
  for (const std::int64_t extent : values.shape()) fields += fmt::format(" dims: {}", extent);
  return in_graph("initializer { " + fields + " }");
}

ModelText& ModelText::node(const std::string& op, const std::vector<std::string>& inputs,
                           const std::vector<std::string>& outputs, const std::string& fields) {
  std::string names;
  for (const std::string& name : inputs) names += "input: '" + name + "' ";
  for (const std::string& name : outputs) names += "output: '" + name + "' ";
  return in_graph(fmt::format("node {{ op_type: '{}' {} {} }}", op, names, fields));
}

ModelText& ModelText::in_graph(const std::string& fields) {
  graph_ += fields + "\n";
  return *this;
}

ModelText& ModelText::in_model(const std::string& fields) {
  model_ += fields + "\n";
  return *this;
}

std::string ModelText::save(const TemporaryFolder& folder) const {
  const std::string model =
      fmt::format("ir_version: 8 opset_import {{ version: {} }} graph {{ {} }} {}", opset_, graph_, model_);
  std::string path = folder / "model.onnx";
  const ShellResult result =
      shell(fmt::format("(printf %s {} | {} -I {} --encode=weft_onnx.ModelProto weft_onnx.proto > {})",
                        shell_word(model), shell_word(WEFT_PROTOC), shell_word(WEFT_SCHEMA_DIR), shell_word(path)));
  if (result.status != 0) throw std::runtime_error(result.output);
  return path;
}

Model ModelText::load(const ModelOptions& options) const { return load_model(save(TemporaryFolder{}), options); }

std::vector<Buffer> ModelText::run(const std::vector<Buffer>& inputs, const ModelOptions& options) const {
  return evaluate(load(options).pipeline, inputs);
}

std::string ModelText::error(const ModelOptions& options) const { return load_error(save(TemporaryFolder{}), options); }

std::string integer(const std::string& name, std::int64_t value) {
  return fmt::format("attribute {{ name: '{}' type: INT i: {} }}", name, value);
}

std::string integers(const std::string& name, const Shape& values) {
  std::string fields;
  for (const std::int64_t value : values) fields += fmt::format(" ints: {}", value);
  return fmt::format("attribute {{ name: '{}' type: INTS {} }}", name, fields);
}

std::string text(const std::string& name, const std::string& value) {
  return fmt::format("attribute {{ name: '{}' type: STRING s: '{}' }}", name, value);
}

std::string load_error(const std::string& path, const ModelOptions& options) {
  try {
    load_model(path, options);
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

std::vector<double> elements(const Buffer& buffer) {
  std::vector<double> values;
  for (std::int64_t i = 0; i < buffer.size(); ++i) values.push_back(buffer.get(i));
  return values;
}

}  // namespace weft::testing
