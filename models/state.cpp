#include "models/state.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "dsl/copies.h"
#include "dsl/ops/support.h"
#include "dsl/traverse.h"
#include "models/rejoin.h"

namespace weft::models {
namespace {

// A tensor, as transpositions and casts between floats of `source`.
struct Conversion {
  Tensor source;
  std::vector<int> order;  // as `transpose` takes it
  bool rounds = false;     // to f16, on the way
};

Conversion conversion_of(const Tensor& tensor) {
  Conversion whole{tensor, std::vector<int>(tensor.rank())};
  std::iota(whole.order.begin(), whole.order.end(), 0);
  while (ir::is_stage(whole.source)) {
    const Tensor stage = whole.source;
    const bool casts =
        stage->body->op == ir::Op::cast && is_float(stage.type()) && is_float(stage->body->args[0].type());
    const Expr& load = casts ? stage->body->args[0] : stage->body;
    if (load->op != ir::Op::load || load->tensor.rank() != stage.rank()) break;
    std::vector<int> order;
    for (const int d : whole.order) {
      const auto found =
          std::ranges::find_if(load->args, [&](const Expr& i) { return i->var == stage.axes()[d].node(); });
      const auto place = static_cast<int>(found - load->args.begin());
      if (found == load->args.end() || !load->tensor.extents()[place].is(stage.extents()[d])) return whole;
      order.push_back(place);
    }
    whole = {load->tensor, order, whole.rounds || (casts && stage.type() == f16)};
  }
  return whole;
}

// The next value of `old` is a conversion of `inner`, which is an update of the opposite conversion of `old`.
struct HiddenUpdate {
  Tensor old;
  Tensor inner;
  Tensor converted;
  std::vector<int> inward, outward;
};

std::optional<HiddenUpdate> find_hidden_update(const State& state) {
  const Conversion after = conversion_of(state.next);
  const Tensor& inner = after.source;
  if (!ir::is_stage(inner) || inner == state.next || inner->body->op != ir::Op::select) return std::nullopt;
  for (const Tensor& converted : ir::tensors_read(inner->body)) {
    const Conversion before = conversion_of(converted);
    if (before.source != state.tensor || !ir::find_window(converted, inner)) continue;
    // Readers of `inner` are to read the next value, so that must hold all that it does.
    bool is_exact = inner.type() == f16 || (!before.rounds && !after.rounds && inner.type() == state.tensor.type());
    for (int d = 0; d < inner.rank(); ++d) is_exact &= before.order[after.order[d]] == d;
    if (is_exact) return HiddenUpdate{state.tensor, inner, converted, before.order, after.order};
  }
  return std::nullopt;
}

// The next value, with its values and its origin taken from `inner`, which is a copy of the hidden one.
Tensor direct_update(const std::string& name, const HiddenUpdate& hidden, const Tensor& converted,
                     const Tensor& inner) {
  const ir::UpdateWindow window = ir::find_window(converted, inner).value();
  const Tensor values =
      ops::convert(name + ".new", transpose(name + ".ordered", window.values, hidden.outward, {}), hidden.old.type());
  std::vector<Expr> origin;
  for (const int d : hidden.outward) origin.push_back(window.origin[d]);
  if (inner.extents() == converted.extents()) return update(name, hidden.old, origin, values, {});
  const auto axis = std::ranges::find_if(origin, [](const Expr& start) { return ir::as_int(start) != 0; });
  return concat(name, {hidden.old, values}, static_cast<int>(axis - origin.begin()), {});
}

}  // namespace

Pipeline expose_updates(const Pipeline& model) {
  std::vector<std::optional<HiddenUpdate>> hidden;
  for (const State& each : model.state()) hidden.push_back(find_hidden_update(each));
  if (std::ranges::none_of(hidden, [](const auto& each) { return each.has_value(); })) return model;
  ir::Copies copies;
  std::vector<Tensor> results = results_of(model), direct(hidden.size());
  for (const Tensor& stage : model.stages()) {
    const Tensor copy = copies.copy(stage);
    const auto found = std::ranges::find_if(hidden, [&](const auto& each) { return each && each->inner == stage; });
    if (found == hidden.end()) continue;
    const auto i = found - hidden.begin();
    direct[i] = direct_update(model.state()[i].next.name(), **found, copies.of((*found)->converted), copy);
    const Tensor ordered = transpose(stage.name(), direct[i], (*found)->inward, {});
    copies.set(stage, ops::convert(stage.name(), ordered, stage.type()));
  }
  for (Tensor& result : results) result = copies.of(result);
  for (std::size_t i = 0; i < direct.size(); ++i) {
    if (direct[i].defined()) results[model.outputs().size() + i] = direct[i];
  }
  return with_results(model, results);
}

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
  if (parts.size() < 3 || !ir::is_state(parts[0])) return concat(name, rejoin_slices(parts, axis), axis, {});
  return concat(name, {parts[0], concat(name + ".new", {parts.begin() + 1, parts.end()}, axis, {})}, axis, {});
}

}  // namespace weft::models
