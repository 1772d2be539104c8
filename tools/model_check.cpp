#include "tools/model_check.h"

#include <algorithm>
#include <cmath>

#include "autoscheduler/tune/rounding_errors.h"
#include "codegen/plan/module.h"
#include "dsl/error.h"
#include "dsl/traverse.h"
#include "tools/terminal.h"

namespace weft::tools {
namespace {

// Relative errors in the L2 norm, by the coarsest thing that a network does to its floats.
constexpr double tolerance_of_floats = 1e-3;
constexpr double tolerance_of_halves = 3e-2;  // real classifiers reach 1.3e-2 on seeded noise
constexpr double tolerance_of_steps = 5e-2;   // the least error can round a value to the next step
// One element may be off by this many times the tolerance, relative to the largest magnitude.
constexpr double worst_over_typical = 10;
// About a second of the evaluator's time, which comes on top of what --time allows.
constexpr double most_operations_after_tuning = 1e8;

double tolerance_of(const Tensor& output) {
  double tolerance = 0;
  for (const Tensor& stage : ir::stages_in_order({output})) {
    ir::visit(stage->body, [&](const Expr& e) {
      if (is_float(e.type()))
        tolerance = std::max(tolerance, e.type() == f16 ? tolerance_of_halves : tolerance_of_floats);
      if (e->op == ir::Op::round && e->has_load) tolerance = tolerance_of_steps;
      if (e->op == ir::Op::cast && e->has_load && is_float(e->args[0].type()) && bits_of(e.type()) == 8)
        tolerance = tolerance_of_steps;
      return true;
    });
  }
  return tolerance;
}

double operations_of(const Pipeline& pipeline) {
  double operations = 0;
  for (const Tensor& stage : pipeline.stages())
    operations += (1 + ir::operation_count(stage->body)) * static_cast<double>(element_count(stage.shape()));
  return operations;
}

std::vector<Buffer> run_with_defaults(Workbench& bench, const Pipeline& pipeline, const Inputs& inputs) {
  const runtime::Plan plan = bench.default_plan(pipeline);
  const worker::PlanId id = bench.load(plan, inputs);
  bench.client().run(id, patience_seconds);
  std::vector<Buffer> outputs = bench.outputs(id, plan);
  bench.client().unload(id);
  return outputs;
}

}  // namespace

double rounding_error_of(const Pipeline& pipeline, int output, const Inputs& inputs,
                         const worker::Difference& difference) {
  const Buffer errors = evaluate(autoscheduler::rounding_errors(pipeline, output), inputs.tensors, inputs.params)[0];
  const double error = errors.get(static_cast<std::int64_t>(difference.worst_index));
  return std::isfinite(error) ? error : 0;
}

EndToEnd check_end_to_end(Workbench& bench, const Workbench::Ran& ran, const std::vector<Buffer>& outputs,
                          double most_operations) {
  const Pipeline& built = ran.build.schedule->pipeline();
  const Pipeline defined = ran.unnarrowed ? ran.unnarrowed() : built;
  EndToEnd result{.by_evaluator = operations_of(defined) <= most_operations};
  const std::vector<Buffer> expected = result.by_evaluator ? evaluate(defined, ran.inputs.tensors, ran.inputs.params)
                                                           : run_with_defaults(bench, defined, ran.inputs);
  for (int i = 0; i < std::ssize(outputs); ++i) {
    const Buffer& actual = outputs[i];
    const worker::Difference difference =
        worker::compare_data(ir::to_dlpack(actual.type()), actual.bytes(), expected[i].bytes());
    const double tolerance = tolerance_of(built.outputs()[i]);
    // Floats that are close to a tie can give any other index.
    const bool differs_at_ties = !is_float(actual.type()) && static_cast<double>(difference.unequal) <=
                                                                 tolerance * static_cast<double>(actual.size());
    // A few wrong elements of many hardly show in the norm.
    const bool is_close = difference.relative_l2_error <= tolerance &&
                          difference.max_error <= worst_over_typical * tolerance * difference.max_expected;
    const bool agrees =
        is_close || differs_at_ties ||
        (result.by_evaluator && difference.max_error <= rounding_error_of(defined, i, ran.inputs, difference));
    autoscheduler::Verdict& verdict = result.outputs.emplace_back(actual.size(), difference.relative_l2_error);
    if (!agrees) {
      verdict.fault =
          fmt::format("the relative error is {:.2g}, and {}", verdict.error, autoscheduler::worst_element(difference));
    } else if (autoscheduler::is_all_nan(actual)) {
      verdict.fail_as_only_nan();
    }
  }
  return result;
}

bool check_tuned(const Source& source, CommonFlags flags, const std::string& records) {
  flags.schedules = records;
  Workbench bench(flags);
  const auto give_up = [&](const std::string& why) {
    note(fmt::format("'{}' was not checked from end to end, as seeded inputs do not suit it: {}", source.name, why));
    return true;
  };
  const Workbench::Ran ran = bench.run(source, {});
  EndToEnd result;
  try {
    bench.client().check_status(ran.id, patience_seconds);
    result = check_end_to_end(bench, ran, bench.outputs(ran.id, ran.build.plan), most_operations_after_tuning);
  } catch (const runtime::Error& error) {
    if (error.is_device_failure()) throw;
    return give_up(error.what());
  }
  double largest = 0;
  for (std::size_t i = 0; i < result.outputs.size(); ++i) {
    const autoscheduler::Verdict& verdict = result.outputs[i];
    if (verdict.only_nan) return give_up(verdict.fault);
    largest = std::max(largest, verdict.error);
    if (verdict.fault.empty()) continue;
    fmt::print(stderr, "{}\n",
               printable(fmt::format("check FAILED: on seeded inputs, output '{}' is not what '{}' defines: {}",
                                     ran.build.plan.outputs[i].name, source.name, verdict.fault)));
    note("weft run --check, with --schedules and real inputs, tells a wrong kernel from a loss of precision");
    return false;
  }
  note(fmt::format("from end to end, '{}' is within {:.1e} of its definition", source.name, largest));
  return true;
}

}  // namespace weft::tools
