// Loads one signature of a file. Wherever an option names a tensor, the signature's name for it will do.

#include "models/tflite/load.h"

#include <algorithm>
#include <set>

#include "models/tflite/call.h"

namespace weft::tflite {
namespace {

using Entries = flatbuffers::Vector<flatbuffers::Offset<schema::TensorMap>>;

// A signature's names for its inputs, or for its outputs.
class Aliases {
 public:
  /// A name among `taken` keeps its own meaning.
  Aliases(const ModelFile& file, const Entries* entries, const std::set<std::string>& taken) {
    for (std::size_t i = 0; entries != nullptr && i < entries->size(); ++i) {
      const std::string alias = flatbuffers::GetString(entries->Get(i)->name());
      if (!alias.empty() && !taken.contains(alias))
        tensors_[alias] = file.name(static_cast<int>(entries->Get(i)->tensor_index()));
    }
  }

  void resolve(std::vector<std::string>& names) const {
    for (std::string& name : names) name = tensor_named(name);
  }

  template <typename T>
  void resolve(std::map<std::string, T>& by_name) const {
    std::map<std::string, T> resolved;
    for (auto& [name, value] : by_name) {
      if (!resolved.emplace(tensor_named(name), std::move(value)).second)
        fail("bad-option", {}, fmt::format("input '{}' is given twice, under two names", tensor_named(name)));
    }
    by_name = std::move(resolved);
  }

  void describe(const std::vector<Tensor>& tensors, std::vector<TensorInfo>& infos) const {
    for (const auto& [alias, name] : tensors_) {
      const auto found = std::ranges::find(tensors, name, &Tensor::name);
      if (found != tensors.end()) infos[found - tensors.begin()].aliases.push_back(alias);
    }
  }

  std::vector<models::Port> label(std::vector<models::Port> ports) const {
    for (const auto& [alias, name] : tensors_) {
      const auto found = std::ranges::find(ports, name, &models::Port::name);
      if (found != ports.end()) found->aliases.push_back(alias);
    }
    return ports;
  }

 private:
  std::string tensor_named(const std::string& name) const { return tensors_.contains(name) ? tensors_.at(name) : name; }

  std::map<std::string, std::string> tensors_;
};

std::string signature_note(const ModelFile& file) {
  const std::string chosen = flatbuffers::GetString(file.signature()->signature_key());
  std::vector<std::string> others = file.signature_keys();
  std::erase(others, chosen);
  if (others.empty()) return fmt::format("using the signature '{}'", chosen);
  return fmt::format("using the signature '{}'; --signature chooses another: '{}'", chosen, join(others, "', '"));
}

}  // namespace

Model load(const std::string& name, const std::string& path, const ModelOptions& options) {
  const ModelFile file(path, options.signature);
  const schema::SignatureDef* signature = file.signature();
  std::set<std::string> input_names, result_names;
  for (int index : items(file.graph().inputs())) input_names.insert(file.name(index));
  for (int index = 0; index < file.graph().tensors()->size(); ++index) {
    if (!input_names.contains(file.name(index))) result_names.insert(file.name(index));
  }
  const Aliases inputs(file, signature == nullptr ? nullptr : signature->inputs(), input_names);
  const Aliases outputs(file, signature == nullptr ? nullptr : signature->outputs(), result_names);
  ModelOptions resolved = options;
  inputs.resolve(resolved.shapes);
  inputs.resolve(resolved.shape_ranges);
  inputs.resolve(resolved.constants);
  for (std::vector<std::string>* names : {&resolved.outputs, &resolved.keep_f32}) {
    outputs.resolve(*names);
    inputs.resolve(*names);
  }

  const models::Interface interface(inputs.label(ports_of(file, file.graph().inputs())),
                                    outputs.label(ports_of(file, file.graph().outputs())), resolved, true);
  Model model = models::build_model(name, import_graph(file, resolved, interface), resolved);
  inputs.describe(model.pipeline.inputs(), model.inputs);
  outputs.describe(model.pipeline.outputs(), model.outputs);
  if (signature != nullptr) model.notes.insert(model.notes.begin(), signature_note(file));
  return model;
}

}  // namespace weft::tflite
