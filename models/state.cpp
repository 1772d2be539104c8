#include "models/state.h"

#include "dsl/ir.h"
#include "weft/ops.h"

namespace weft::models {

std::vector<Tensor> results_of(const Pipeline& pipeline) {
  std::vector<Tensor> results = pipeline.outputs();
  for (const State& each : pipeline.state()) results.push_back(each.next);
  return results;
}

Pipeline with_results(const Pipeline& pipeline, std::vector<Tensor> results) {
  std::vector<State> state = pipeline.state();
  for (std::size_t i = 0; i < state.size(); ++i) state[i].next = results[pipeline.outputs().size() + i];
  results.resize(pipeline.outputs().size());
  return {pipeline.name(), pipeline.inputs(), std::move(results), pipeline.params(), std::move(state), Location{}};
}

Updates updates_of(const Pipeline& pipeline) {
  Updates updates;
  for (const auto& [tensor, next] : pipeline.state()) {
    if (const auto window = ir::find_window(tensor, next)) updates[next.node()] = window->values;
  }
  return updates;
}

Tensor join_parts(const std::string& name, const std::vector<Tensor>& parts, int axis) {
  if (parts.size() < 3 || !ir::is_state(parts[0])) return concat(name, parts, axis, {});
  return concat(name, {parts[0], concat(name + ".new", {parts.begin() + 1, parts.end()}, axis, {})}, axis, {});
}

}  // namespace weft::models
