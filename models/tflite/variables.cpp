#include "models/tflite/variables.h"

#include <algorithm>

#include "models/tflite/call.h"

namespace weft::tflite {

using models::no_value;
using models::ValueId;

void Variables::start_from(Variables& setup) {
  for (const auto& [name, given] : setup.variables_) {
    if (given.current == no_value) continue;
    Variable& variable = variables_[name];
    variable.lacks_initial = !setup.graph_[given.current].constant;
    if (!variable.lacks_initial) variable.initial = setup.graph_.data(given.current);
  }
}

// State starts as zeros, so any other start needs one more state, which says whether there has been a run.
ValueId Variables::unless_first_run(const std::string& name, ValueId kept, const Buffer& initial) {
  if (started_ == no_value) {
    started_ = graph_.add_state("variables.started", boolean, {});
    graph_.state.back().next = graph_.add_constant("variables.started", Buffer(boolean, {}, {1}));
  }
  const models::Definition choose = [](const std::string& stage, const Inputs& in) {
    return elementwise(stage, in, [](const std::vector<Expr>& x) { return select(x[0], x[1], x[2]); });
  };
  const ValueId first = graph_.add_constant(name + ".initial", initial);
  return graph_.add("READ_VARIABLE", -1, choose, {started_, kept, first}, {{name + ".value", {}, true}})[0];
}

ValueId Variables::read(const std::string& name, Type type, const Shape& shape, const Quantization& quantization) {
  Variable& variable = variables_[name];
  if (variable.current != no_value) return variable.current;
  const std::optional<Buffer>& initial = variable.initial;
  if (variable.lacks_initial) unsupported(fmt::format("Weft cannot compute the initial value of '{}'", name));
  if (!variable.is_assigned) {
    if (!initial) unsupported(fmt::format("nothing assigns the variable '{}'", name));
    return variable.current = graph_.add_constant(name, *initial, quantization);
  }
  const ValueId kept =
      graph_.add_state(name, initial ? initial->type() : type, initial ? initial->shape() : shape, quantization);
  variable.state = static_cast<int>(graph_.state.size()) - 1;
  const bool is_zero = !initial || std::ranges::all_of(initial->bytes(), [](std::byte b) { return b == std::byte{0}; });
  return variable.current = is_zero ? kept : unless_first_run(name, kept, *initial);
}

void Variables::assign(const std::string& name, ValueId value) { variables_[name].current = value; }

// A variable that each run assigns before it reads it carries nothing to the next, and so is not state.
void Variables::finish() {
  for (const auto& [name, variable] : variables_) {
    if (variable.state >= 0) graph_.state[variable.state].next = variable.current;
  }
}

}  // namespace weft::tflite
