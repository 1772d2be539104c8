#pragma once

// A model between its file and its pipeline. Values keep the file's layout: an importer defines each operator on the
// file's own axes, and `assign_layouts` later permutes whole stages, so that no definition deals with layouts.

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "dsl/ir.h"
#include "dsl/types.h"
#include "weft/model.h"
#include "weft/ops.h"

namespace weft::models {

using ValueId = int;
/// An optional input that was left out. A definition sees a tensor that is not `defined`.
constexpr ValueId no_value = -1;

/// A node's meaning in the DSL. It is called once to learn the types and shapes of the results, and again to build the
/// pipeline, so it must capture by value. It may return one of its inputs.
using Definition = std::function<Tensor(const std::string& name, const std::vector<Tensor>& inputs)>;
using MultiDefinition = std::function<std::vector<Tensor>(const std::string& name, const std::vector<Tensor>& inputs)>;

/// Inputs: data, filter, and optionally a bias. Integers have the zero points of their values' quantisation subtracted,
/// and are summed in i32.
struct Convolution {
  Window window;
  std::int64_t groups = 1;
  bool transposed = false;
  bool channels_first = false;  // of the data and the result
  /// The transposition that makes the filter (size..., c / groups, f), or (size..., c, f / groups) if `transposed`.
  std::vector<int> filter_order;
  /// What follows the bias, such as an activation or a requantisation. Its operand has channels last.
  Epilogue epilogue;
  /// If not empty, the part of each spatial dimension of the result that is kept, where padding depends on lengths.
  Extents origin, size;
};

/// Inputs: data, scale, bias, mean and variance, the last four with one element for each position along `axis`.
struct BatchNorm {
  double epsilon = 1e-5;
  int axis = 1;
};

/// Floats to `type`, by the quantisation of the node's output: x / scale, rounded to even, plus the zero point,
/// saturated.
struct Quantize {
  Type type = i8;
  Type precision = f32;  // of the division
};
/// Integers to the floats of `type`.
struct Dequantize {
  Quantization quantization;
  Type type = f32;
};

/// A node that cannot be computed. It is an error only if an output depends on it.
struct Unsupported {
  std::string reason;  // empty if the node is only waiting on another such node's result
  std::string flags;   // that fix the lengths of its operands, if those may be to blame
};

using Operation = std::variant<Definition, MultiDefinition, Convolution, BatchNorm, Quantize, Dequantize, Unsupported>;

/// One element of a value, by its row-major position.
struct Element {
  ValueId of = no_value;
  std::int64_t position = 0;

  bool operator==(const Element&) const = default;
};

struct Value {
  std::string name;
  Type type = f32;
  Extents shape;
  Quantization quantization;
  bool known = true;      // false after an unsupported node, where type and shape mean nothing
  bool constant = false;  // depends on no input
  bool symbolic = false;  // depends on the inputs' lengths, but not on their elements
  bool internal = false;  // made by an importer or a pass: the file has no such tensor
  int producer = -1;      // in `Graph::nodes`
  Tensor tensor;          // what definitions see while importing: a placeholder, or else its own stages

  ValueId same_as = no_value;     // an earlier value with the same elements, if its definition only passes that on
  std::optional<Extent> length;   // of a count: the stand-in for the computed length that this scalar holds
  Element element;                // of a count that only repeats an element
  std::optional<Extent> formula;  // of a count that only names a formula

  bool reads_no_input() const { return constant || symbolic; }
  bool is_empty() const { return element_count(shape.max()) == 0; }
  bool is_single() const { return shape.is_static() && element_count(shape.max()) == 1; }
};

struct Node {
  std::string op;     // the file's name for the operator
  int op_index = -1;  // its position in the file
  Operation operation;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;  // and then a count for each length that it computes
  std::vector<ValueId> counts;   // of the lengths that it uses
};

/// The numbers that an operator can tell apart, where one of its operands sets a shape.
struct Room {
  std::int64_t least = 0;
  std::int64_t most = 0;
  bool clamps = false;  // whether any other number acts as the nearest of these, or is an error
};

/// A value that a node is to compute.
struct Result {
  std::string name;
  Quantization quantization;
  bool internal = false;
};

/// What an operator needs of the lengths, where that does not hold for all of them.
struct Condition {
  Extent slack;  // must be 0, or at least 0
  bool is_equation = false;
  std::string message;
  std::size_t nodes_before = 0;
};

/// A tensor that is kept between calls.
struct Kept {
  ValueId value;
  ValueId next;
};

class Graph {
 public:
  ValueId add_input(const std::string& name, Type type, const Extents& shape, Quantization quantization = {});
  /// It keeps its value until its entry in `state` says otherwise.
  ValueId add_state(const std::string& name, Type type, const Extents& shape, Quantization quantization = {});
  /// One that neither the caller nor the instance fills, such as what a loop carries.
  ValueId add_placeholder(const Tensor& tensor, Quantization quantization = {});
  ValueId add_constant(const std::string& name, Buffer data, Quantization quantization = {});
  ValueId add_constant(const std::string& name, std::shared_ptr<const Buffer> data, Quantization quantization = {});
  /// Appends a node, and returns its outputs. The definition may give more tensors than `results` asks for. If an input
  /// is not `known`, or the operation is `Unsupported`, neither are the outputs. Throws what the definition throws, and
  /// then adds nothing. A definition may call `computed_length`, and the outputs then have a stand-in for that length.
  std::vector<ValueId> add(const std::string& op, int op_index, Operation operation, std::vector<ValueId> operands,
                           const std::vector<Result>& results);

  /// References last until the next value is added.
  const Value& operator[](ValueId id) const { return values.at(id); }
  /// The elements of a value, which are computed when first asked for. Throws unless it is `constant`. The reference
  /// lasts as long as the graph.
  const Buffer& data(ValueId id);
  /// The same as whole numbers, exact over the whole range of an i64.
  std::vector<std::int64_t> integers(ValueId id);
  /// The same as formulas, of a value that may also be `symbolic`. That may hold floats, if they are whole.
  /// Integers that depend on an input's elements become computed lengths, which adds nodes.
  Extents extents(ValueId id, const std::optional<Room>& room = {});
  /// One computed length that equals `formula`, which keeps later formulas and their proofs short.
  Extent length_for(const std::string& name, const Extent& formula);
  /// The most that the options allow for a length that data decides. If they do not say, throws an error that names the
  /// flag.
  std::int64_t bound_of(const std::string& name);
  /// The first value that is known to have the same elements.
  ValueId original(ValueId id) const { return values.at(id).same_as == no_value ? id : values[id].same_as; }
  /// The values that have a `length`, in order.
  std::vector<ValueId> counts() const;
  /// Whether `extent` uses a length that the run computes.
  bool is_computed(const Extent& extent) const;

  void require(Condition condition);
  /// Those of the nodes up to the tensors named `cuts`, or all if there are none.
  std::vector<Condition> conditions_for(const std::vector<std::string>& cuts) const;
  /// The flags that would make `ids` independent of lengths.
  std::string flags_to_fix(const std::vector<ValueId>& ids) const;

  /// The stages of `node`, given those of its inputs.
  std::vector<Tensor> define(const Node& node, const std::vector<Tensor>& inputs) const;

  // A pass may edit these, as long as each node comes after the producers of its inputs. One that no output depends on
  // is ignored.
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<Kept> state;
  std::vector<Condition> conditions;
  std::map<std::string, std::string> length_flags;  ///< By the name of the length that each would fix.
  std::map<std::string, ExtentRange> bounds;        ///< That the options give to computed lengths, by name.
  std::set<std::string> bounds_used;
  std::map<std::string, std::string> missing_bounds;  ///< The flags, by the error that asked for each.
  bool has_steps = false;                             ///< Whether a loop has brought in a length of its own.
  std::vector<std::string> notes;
  std::string disagreement;  ///< Between two inputs on a named dimension, which may be why an operator is refused.
  std::vector<std::string> side_files;  ///< That held weights.

 private:
  ValueId add_source(const Tensor& tensor, Quantization quantization);
  void settle(Value& value, const Tensor& tensor, bool reads_no_input, bool reads_lengths);
  void define_outputs(Node& node, const std::vector<Tensor>& operands, bool reads_no_input, bool reads_lengths);
  std::vector<Tensor> add_counts(Node& node, const std::vector<Tensor>& operands, const std::vector<Tensor>& results,
                                 const std::vector<ir::Var>& computed);
  Extents extents_from_data(ValueId id, const std::optional<Room>& room);

  std::set<ValueId> counts_;  // some of which an importer may have taken back
};

/// The definition of one use of a custom operator. `call` lacks only its name and its inputs.
MultiDefinition define_custom(CustomOperator custom, CustomCall call);

/// Cuts `graph` as `options` say, runs the passes, and builds the pipeline.
Model build_model(const std::string& name, Graph graph, const ModelOptions& options);

/// A row of the table of supported operators.
struct SupportedOperator {
  std::string name;
  std::string remarks;  // its limits, or empty
};

// Each format defines its own, in its own folder. An importer turns an `Error` from one operator into an
// `Unsupported` node, and goes on.

std::vector<SupportedOperator> tflite_operators();
Graph import_onnx(const std::string& path, const ModelOptions& options);
std::vector<SupportedOperator> onnx_operators();

}  // namespace weft::models
