#include "tools/non_finite.h"

#include <cmath>
#include <map>
#include <optional>

#include "dsl/error.h"
#include "dsl/evaluate.h"
#include "dsl/traverse.h"

namespace weft::tools {
namespace {

std::optional<std::int64_t> find_element(const Buffer& values, bool (*matches)(double)) {
  for (std::int64_t i = 0, size = is_float(values.type()) ? values.size() : 0; i < size; ++i) {
    if (matches(values.get(i))) return i;
  }
  return std::nullopt;
}

// A kernel stores only its last stage, so the evaluator goes through them all.
Tensor first_stage_with(const Pipeline& kernel, const Inputs& inputs, bool (*matches)(double)) {
  ir::Substitution params;
  for (std::size_t i = 0; i < inputs.params.size(); ++i)
    params[kernel.params()[i].node().get()] = ir::make_float(kernel.params()[i].type(), inputs.params[i]);
  std::map<const void*, Buffer> values;
  for (std::size_t i = 0; i < inputs.tensors.size(); ++i) values.emplace(kernel.inputs()[i].node(), inputs.tensors[i]);
  const auto value_of = [&](const Tensor& read) -> const Buffer& { return values.at(read.node()); };
  for (const Tensor& stage : kernel.stages()) {
    const Expr body = ir::substitute(ir::without_checks(stage->body), params);
    const Buffer& value =
        values.emplace(stage.node(), ir::evaluate_body(stage, stage.axes(), body, value_of)).first->second;
    // The border of a pooling window is infinite on purpose.
    const bool only_pads = body->op == ir::Op::select && ir::operation_count(body) == 0;
    if (!only_pads && find_element(value, matches)) return stage;
  }
  return kernel.outputs()[0];
}

}  // namespace

std::vector<NonFiniteTracer::Kind> NonFiniteTracer::all_kinds() {
  return {{"a NaN", [](double x) { return std::isnan(x); }}, {"an infinity", [](double x) { return std::isinf(x); }}};
}

void NonFiniteTracer::see_input(const std::string& name, const Buffer& values) {
  for (Kind& kind : kinds_) {
    const std::optional<std::int64_t> position = kind.found ? std::nullopt : find_element(values, kind.matches);
    if (!position) continue;
    kind.found = true;
    findings_.push_back(fmt::format("input '{}' holds {}, at element {}", name, kind.name, *position));
  }
}

void NonFiniteTracer::see_kernel(const Pipeline& kernel, const Inputs& inputs, const Buffer& output) {
  for (Kind& kind : kinds_) {
    if (kind.found || !find_element(output, kind.matches)) continue;
    kind.found = true;
    findings_.push_back(fmt::format("stage '{}' is the first to make {}",
                                    first_stage_with(kernel, inputs, kind.matches).name(), kind.name));
  }
}

}  // namespace weft::tools
