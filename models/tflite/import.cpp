// The walk over a TFLite file's operators.

#include <flatbuffers/flexbuffers.h>

#include <algorithm>

#include "models/tflite/call.h"

namespace weft {
namespace tflite {
namespace {

using models::ValueId;

std::map<BuiltinOperator, Builtin> all_builtins() {
  std::map<BuiltinOperator, Builtin> builtins;
  for (const auto family : {elementwise_builtins(), layer_builtins(), movement_builtins(), reduction_builtins()}) {
    for (const Builtin& builtin : family) builtins.emplace(builtin.code, builtin);
  }
  return builtins;
}

template <typename List>
CustomCall::Attribute number_list(const List& list) {
  std::vector<std::int64_t> integers;
  std::vector<double> reals;
  bool is_real = false;
  for (std::size_t i = 0; i < list.size(); ++i) {
    is_real |= list[i].IsFloat();
    integers.push_back(list[i].IsFloat() ? 0 : list[i].AsInt64());
    reals.push_back(list[i].AsDouble());
  }
  return is_real ? CustomCall::Attribute(reals) : CustomCall::Attribute(integers);
}

std::map<std::string, CustomCall::Attribute> attributes_in(const std::vector<std::byte>& options) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(options.data());
  std::map<std::string, CustomCall::Attribute> attributes;
  std::vector<std::uint8_t> visited;
  if (options.size() < 3 || !flexbuffers::VerifyBuffer(bytes, options.size(), &visited)) return attributes;
  const flexbuffers::Map map = flexbuffers::GetRoot(bytes, options.size()).AsMap();
  for (std::size_t i = 0; i < map.size(); ++i) {
    const std::string key = map.Keys()[i].AsKey();
    const flexbuffers::Reference value = map.Values()[i];
    if (value.IsString()) attributes[key] = value.AsString().str();
    if (value.IsNumeric() || value.IsBool()) attributes[key] = number_list(std::vector{value});
    if (value.IsUntypedVector()) attributes[key] = number_list(value.AsVector());
    if (value.IsTypedVector()) attributes[key] = number_list(value.AsTypedVector());
    if (value.IsFixedTypedVector()) attributes[key] = number_list(value.AsFixedTypedVector());
  }
  return attributes;
}

class Importer {
 public:
  Importer(const ModelFile& file, const ModelOptions& options)
      : file_(file), options_(options), customs_(options.custom_operators) {
    customs_.merge(known_custom_operators());
  }

  models::Graph run() {
    for (int index : items(file_.graph().inputs())) {
      const schema::Tensor& tensor = file_.tensor(index);
      if (tensor.type() == schema::TensorType::INT4)
        file_.reject(fmt::format("its input '{}' has the type INT4, which only constants may have", file_.name(index)));
      const Shape signature = numbers(tensor.shape_signature());
      const Shape shape = signature.empty() ? numbers(tensor.shape()) : signature;
      bind(index,
           graph_.add_input(file_.name(index), file_.type(index), shape, options_, file_.quantization(index), true));
    }
    const auto* operators = file_.graph().operators();
    for (int i = 0; operators != nullptr && i < operators->size(); ++i) import(*operators->Get(i), i);
    for (int index : items(file_.graph().outputs())) graph_.outputs.push_back(value_of(index));
    return std::move(graph_);
  }

 private:
  void bind(int index, ValueId id) {
    if (!values_.emplace(index, id).second)
      file_.reject(fmt::format("tensor '{}' gets its value twice", file_.name(index)));
  }

  ValueId value_of(int index) {
    if (const auto found = values_.find(index); found != values_.end()) return found->second;
    const std::string name = file_.name(index);
    std::string reason = file_.tensor(index).is_variable() ? "it holds state between runs"
                                                           : "nothing gives it a value before it is read";
    try {
      if (std::optional<Buffer> data = file_.data(index)) {
        return values_[index] = graph_.add_constant(name, std::move(*data), file_.quantization(index));
      }
    } catch (const Error& error) {
      if (error.diagnostic().code != "unsupported-type") throw;
      reason = error.diagnostic().message;
    }
    return values_[index] = graph_.add("tensor", -1, models::Unsupported{reason}, {}, {{name}})[0];
  }

  void import(const schema::Operator& op, int op_index) {
    const schema::OperatorCode& stored = file_.code_of(op);
    const auto code = std::max(stored.builtin_code(), static_cast<BuiltinOperator>(stored.small_builtin_code()));
    const bool is_custom = code == BuiltinOperator::CUSTOM;
    std::string name = is_custom ? flatbuffers::GetString(stored.custom_code()) : EnumNameBuiltinOperator(code);
    if (name.empty()) name = fmt::format("operator code {}", static_cast<int>(code));

    std::vector<ValueId> inputs, outputs;
    for (int index : items(op.inputs())) inputs.push_back(index == -1 ? models::no_value : value_of(index));
    std::vector<models::Result> results;
    for (int index : items(op.outputs())) results.push_back({file_.name(index)});
    if (results.empty()) return;

    std::string reason;
    if (is_custom ? !customs_.contains(name) : !builtins_.contains(code)) {
      reason =
          is_custom ? "it is a custom operator, and no definition of it is registered" : "Weft has no such operator";
    } else if (!is_custom && stored.version() > builtins_.at(code).newest_version) {
      reason = fmt::format("the file has version {} of it, and Weft knows up to version {}", stored.version(),
                           builtins_.at(code).newest_version);
    } else if (std::ranges::all_of(inputs, [&](ValueId id) { return id == models::no_value || graph_[id].known; })) {
      try {
        Call call(file_, op_index, name, graph_, inputs, options_.batch || !options_.shapes.empty());
        is_custom ? call.define(models::define_custom(customs_.at(name), custom_call(op, inputs)))
                  : builtins_.at(code).import(call);
        outputs = call.outputs();
      } catch (const Error& error) {
        reason = error.diagnostic().message;
      }
    }
    if (outputs.empty()) outputs = graph_.add(name, op_index, models::Unsupported{reason}, inputs, results);
    for (std::size_t i = 0; i < outputs.size(); ++i) bind(op.outputs()->Get(i), outputs[i]);
  }

  CustomCall custom_call(const schema::Operator& op, const std::vector<ValueId>& inputs) const {
    CustomCall call;
    for (ValueId id : inputs)
      call.input_quantization.push_back(id == models::no_value ? Quantization{} : graph_[id].quantization);
    for (int index : items(op.outputs())) call.output_quantization.push_back(file_.quantization(index));
    const std::span<const std::byte> options = file_.custom_options(op);
    call.options.assign(options.begin(), options.end());
    call.attributes = attributes_in(call.options);
    return call;
  }

  const ModelFile& file_;
  const ModelOptions& options_;
  const std::map<BuiltinOperator, Builtin> builtins_ = all_builtins();
  std::map<std::string, CustomOperator> customs_;
  models::Graph graph_;
  std::map<int, ValueId> values_;  // by tensor index
};

Encoding encoding_of(const std::string& name, Type type, const Quantization& q) {
  if (!is_integer(type) || bits_of(type) > 16 || q.scales.empty()) return {type};
  if (q.scales.size() > 1)
    unsupported(fmt::format("'{}' has one scale for each channel, which only weights may have", name));
  return {type, q.scales[0], q.zero_points[0]};
}

}  // namespace

void unsupported(const std::string& why) { fail("unsupported-operator", {}, why); }

Call::Call(const ModelFile& file, int op_index, std::string name, models::Graph& graph, std::vector<ValueId> inputs,
           bool resized)
    : file_(file),
      op_(*file.graph().operators()->Get(op_index)),
      op_index_(op_index),
      name_(std::move(name)),
      graph_(graph),
      inputs_(std::move(inputs)),
      resized_(resized) {
  for (int index : items(op_.outputs())) {
    if (file.tensor(index).type() == schema::TensorType::INT4) unsupported("only constants may have the type INT4");
    results_.push_back({file.name(index), file.quantization(index)});
  }
}

ValueId Call::id(int i) const {
  if (!has_input(i)) unsupported(fmt::format("it lacks input {}", i));
  return inputs_[i];
}

Shape Call::declared_shape(int i) const {
  const Shape actual = shape(i), declared = numbers(file_.tensor(op_.inputs()->Get(i)).shape());
  return resized_ && declared.size() == actual.size() ? declared : actual;
}

Shape Call::integers(int i, std::size_t count) {
  Shape values = integers(i);
  if (values.size() != count)
    unsupported(fmt::format("'{}' has {} entries, where {} are needed", input(i).name, values.size(), count));
  return values;
}

double Call::number(int i) {
  if (data(i).size() != 1)
    unsupported(fmt::format("'{}' must be one number, not {}", input(i).name, shape_text(shape(i))));
  return data(i).get(0);
}

std::vector<int> Call::axes(int i) {
  std::vector<int> list;
  for (std::int64_t entry : integers(i)) list.push_back(axis(entry));
  return list;
}

Encoding Call::in(int i) const { return encoding_of(input(i).name, input(i).type, input(i).quantization); }

Encoding Call::out() const { return encoding_of(results_[0].name, output_type(), output_quantization()); }

void Call::define(models::Operation operation, const std::vector<int>& positions) {
  std::vector<ValueId> operands;
  for (int i : positions) operands.push_back(id(i));
  define_on(std::move(operation), operands);
}

void Call::define_on(models::Operation operation, const std::vector<ValueId>& operands) {
  const std::vector<ValueId> outputs = graph_.add(name_, op_index_, std::move(operation), operands, results_);
  for (int i = 0; i < output_count(); ++i) {
    const Type computed = graph_[outputs[i]].type, declared = file_.type(op_.outputs()->Get(i));
    if (computed == declared) continue;
    for (ValueId output : outputs) graph_.values[output].internal = true;
    unsupported(fmt::format("it gives {} here, where the file wants {}", to_string(computed), to_string(declared)));
  }
  outputs_ = outputs;
}

void Call::define(models::Operation operation) { define_on(std::move(operation), inputs_); }

void Call::define_unary(const std::function<Tensor(const std::string&, const Tensor&)>& f) {
  define([f](const std::string& name, const Inputs& in) { return f(name, in[0]); }, {0});
}

void Call::define_constant(const Buffer& values) {
  inputs_ = {graph_.add_constant(results_[0].name, values)};
  define_unary([](const std::string&, const Tensor& x) { return x; });
}

void Call::dequantize_weights(int i) {
  const models::Value weights = input(i);
  if (!is_float(out().type) || !is_integer(weights.type)) return;
  ValueId stored = id(i);
  Quantization quantization = weights.quantization;
  // Early converters wrote signed weights under this type, and TFLite still reads them so.
  if (weights.type == u8) {
    const models::Definition as_signed = [](const std::string& name, const Inputs& in) {
      return ops::convert(name, in[0], i8);
    };
    stored = graph_.add(name_, op_index_, as_signed, {stored}, {{weights.name + ".signed", {}, true}})[0];
    std::ranges::fill(quantization.zero_points, 0);
  }
  inputs_[i] = graph_.add(name_, op_index_, models::Dequantize{quantization, out().type}, {stored},
                          {{weights.name + ".real", {}, true}})[0];
  const std::string note =
      "the model has integer weights for float activations; Weft computes those layers in floats, where TFLite also "
      "rounds their inputs to 8 bits";
  if (std::ranges::find(graph_.notes, note) == graph_.notes.end()) graph_.notes.push_back(note);
}

models::Graph import_graph(const ModelFile& file, const ModelOptions& options) { return Importer(file, options).run(); }

}  // namespace tflite

std::vector<models::SupportedOperator> models::tflite_operators() {
  std::vector<SupportedOperator> rows;
  for (const auto& [code, builtin] : tflite::all_builtins()) {
    const std::string limits = *builtin.remarks != 0 ? fmt::format("; {}", builtin.remarks) : "";
    rows.push_back({EnumNameBuiltinOperator(code), fmt::format("up to version {}{}", builtin.newest_version, limits)});
  }
  for (const auto& custom : tflite::known_custom_operators()) rows.push_back({custom.first, "custom operator"});
  std::ranges::sort(rows, {}, &SupportedOperator::name);
  return rows;
}

}  // namespace weft
