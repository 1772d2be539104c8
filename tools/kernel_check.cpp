#include "tools/kernel_check.h"

#include <algorithm>
#include <map>

#include "autoscheduler/check.h"
#include "autoscheduler/images.h"
#include "codegen/module.h"
#include "dsl/evaluate.h"
#include "schedules/state.h"
#include "tools/terminal.h"

namespace weft::tools {
namespace {

/// The time that the evaluator gets for all kernels, and for one at least.
constexpr double total_seconds = 10;
constexpr double least_seconds = 0.1;
constexpr std::int64_t most_points = 1 << 22;

class Checker {
 public:
  Checker(Workbench& bench, const Workbench::Ran& ran)
      : bench_(bench), ran_(ran), whole_(ran.build.schedule->pipeline()) {
    for (std::size_t i = 0; i < whole_.inputs().size(); ++i)
      values_.emplace(whole_.inputs()[i].node(), ran.inputs.tensors[i]);
  }

  void check_kernel(const autoscheduler::ScheduledKernel& kernel) {
    const autoscheduler::Task task = with_weights(kernel.task);
    Inputs inputs;
    for (const Tensor& input : task.pipeline.inputs()) inputs.tensors.push_back(value_of(original_of(task, input)));
    for (const Param& param : task.pipeline.params()) {
      const auto found = std::ranges::find(whole_.params(), param.name(), &Param::name);
      inputs.params.push_back(ran_.inputs.params.at(found - whole_.params().begin()));
    }
    const runtime::Plan plan =
        compile(autoscheduler::as_launched({task, kernel.trace}, bench_.target()), bench_.target()).state().plan;
    const worker::PlanId id = bench_.load(plan, inputs);
    bench_.client().run(id, patience_seconds);
    Buffer output = bench_.outputs(id, plan).at(0);
    bench_.client().unload(id);

    const double seconds = std::max(least_seconds, total_seconds / static_cast<double>(ran_.build.kernels.size()));
    const auto result =
        autoscheduler::check_samples(task.pipeline, inputs.tensors, inputs.params, output, {most_points, seconds});
    add_row(task.label, result, output.size());
    values_.emplace(original_of(task, task.pipeline.outputs()[0]).node(), std::move(output));
  }

  /// This catches what goes wrong only when the kernels share an arena.
  void check_outputs(const std::vector<Buffer>& outputs) {
    // The kernels of a hand schedule cannot be taken apart.
    if (ran_.build.kernels.empty()) {
      std::vector<Buffer> expected = evaluate(whole_, ran_.inputs.tensors, ran_.inputs.params);
      for (std::size_t i = 0; i < outputs.size(); ++i)
        values_.emplace(whole_.outputs()[i].node(), std::move(expected[i]));
    }
    for (int i = 0; i < std::ssize(outputs); ++i) {
      const Tensor& output = whole_.outputs()[i];
      const worker::Difference difference =
          worker::compare_data(ir::to_dlpack(output.type()), outputs[i].bytes(), value_of(output).bytes());
      add_row("output " + output.name(), autoscheduler::Tolerance(whole_, i).judge(difference, outputs[i].size()),
              outputs[i].size());
    }
  }

  bool print() const {
    fmt::print("{}", table_text(rows_, "llrr"));
    for (const std::string& fault : faults_) fmt::print(stderr, "{}\n", printable(fault));
    fmt::print("check {}: {} of {} agree with the reference\n", faults_.empty() ? "passed" : "FAILED",
               rows_.size() - 1 - faults_.size(), rows_.size() - 1);
    return faults_.empty();
  }

 private:
  /// What no kernel computed, such as a concatenation made in place, is evaluated here.
  const Buffer& value_of(const Tensor& tensor) {
    if (const auto found = values_.find(tensor.node()); found != values_.end()) return found->second;
    const Expr& definition = ran_.build.schedule->state()[tensor].definition;
    Buffer value = ir::is_constant(tensor)
                       ? *tensor->data
                       : ir::evaluate_body(tensor, tensor.axes(), definition,
                                           [&](const Tensor& read) -> const Buffer& { return value_of(read); });
    return values_.emplace(tensor.node(), std::move(value)).first->second;
  }

  void add_row(const std::string& name, const autoscheduler::Verdict& verdict, std::int64_t elements) {
    rows_.push_back({verdict.fault.empty() ? "ok" : "FAIL", name,
                     verdict.points == elements ? fmt::format("all {}", elements)
                                                : fmt::format("{} of {}", verdict.points, elements),
                     fmt::format("{:.1e}", verdict.error)});
    if (!verdict.fault.empty()) faults_.push_back(name + ": " + verdict.fault);
  }

  Workbench& bench_;
  const Workbench::Ran& ran_;
  const Pipeline& whole_;
  std::map<const void*, Buffer> values_;
  std::vector<Row> rows_{{"", "kernel", "elements", "error"}};
  std::vector<std::string> faults_;
};

}  // namespace

bool check_kernels(Workbench& bench, const Workbench::Ran& ran, const std::vector<Buffer>& outputs) {
  Checker checker(bench, ran);
  for (const autoscheduler::ScheduledKernel& kernel : ran.build.kernels) checker.check_kernel(kernel);
  checker.check_outputs(outputs);
  return checker.print();
}

}  // namespace weft::tools
