#include "tools/kernel_check.h"

#include <algorithm>
#include <map>

#include "autoscheduler/partition/images.h"
#include "autoscheduler/tune/check.h"
#include "codegen/plan/module.h"
#include "dsl/copies.h"
#include "dsl/evaluate.h"
#include "dsl/lengths.h"
#include "dsl/traverse.h"
#include "schedules/rewrites/rewrite.h"
#include "tools/model_check.h"
#include "tools/non_finite.h"
#include "tools/terminal.h"

namespace weft::tools {
namespace {

/// The time that the evaluator gets for all kernels, and for one at least.
constexpr double total_seconds = 10;
constexpr double least_seconds = 0.1;
constexpr std::int64_t most_points = 1 << 22;
/// The largest network that the evaluator can compute in about that time.
constexpr double most_operations = 2e9;

class Checker {
 public:
  Checker(Workbench& bench, const Workbench::Ran& ran)
      : bench_(bench), ran_(ran), whole_(ran.build.schedule->pipeline()) {
    for (std::size_t i = 0; i < whole_.inputs().size(); ++i) {
      values_.emplace(whole_.inputs()[i].node(), ran.inputs.tensors[i]);
      tracer_.see_input(whole_.inputs()[i].name(), ran.inputs.tensors[i]);
    }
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

    add_row(task.label, autoscheduler::check_samples(task.pipeline, inputs.tensors, inputs.params, output, sampling()),
            output.size());
    tracer_.see_kernel(task.pipeline, inputs, output);
    const Tensor result = original_of(task, task.pipeline.outputs()[0]);
    values_.emplace(result.node(), std::move(output));
    if (!task.rewrite) return;
    if (task.rewrite->stages.size() > 1) {
      for (const Tensor& slice : task.rewrite->stages) check_as_written(slice);
    } else if (std::ranges::count(task.rewrite->kernels, result) == 0) {
      check_as_written(result);
    }
  }

  /// This catches what goes wrong only when the kernels share an arena.
  void check_outputs(const std::vector<Buffer>& outputs) {
    for (int i = 0; i < std::ssize(outputs); ++i) {
      const Tensor& output = whole_.outputs()[i];
      add_row("output " + output.name(), compare(i, outputs[i], value_of(output)), outputs[i].size());
    }
  }

  /// This catches what narrowing loses, and errors that are small in each kernel but grow along the network.
  void check_whole(const std::vector<Buffer>& outputs) {
    const EndToEnd result = check_end_to_end(bench_, ran_, outputs, most_operations);
    for (std::size_t i = 0; i < result.outputs.size(); ++i) add_final_row(result.names[i], result.outputs[i]);
    if (!result.by_evaluator)
      note("the model is too large for the evaluator, so its reference ran on the device, with nothing narrowed");
  }

  /// The kernels of a hand schedule cannot be taken apart.
  void check_hand_schedule(const std::vector<Buffer>& outputs) {
    const std::vector<Buffer> expected = evaluate(whole_, ran_.inputs.tensors, ran_.inputs.params);
    for (int i = 0; i < std::ssize(outputs); ++i) {
      add_final_row(whole_.outputs()[i].name(), compare(i, outputs[i], expected[i]));
      tracer_.see_kernel(whole_, ran_.inputs, outputs[i]);
    }
  }

  bool print() const {
    fmt::print("{}", table_text(rows_, "llrr"));
    for (const std::string& fault : faults_) fmt::print(stderr, "{}\n", printable(fault));
    for (const std::string& finding : tracer_.findings()) note(finding);
    fmt::print("check {}: {} of {} agree with the reference\n", faults_.empty() ? "passed" : "FAILED",
               std::ranges::count(rows_, "ok", [](const Row& row) { return row[0]; }), rows_.size() - 1);
    return faults_.empty();
  }

 private:
  autoscheduler::Sampling sampling() const {
    return {most_points, std::max(least_seconds, total_seconds / static_cast<double>(ran_.build.kernels.size()))};
  }

  autoscheduler::Verdict compare(int output, const Buffer& actual, const Buffer& expected) const {
    const worker::Difference difference =
        worker::compare_data(ir::to_dlpack(actual.type()), actual.bytes(), expected.bytes());
    const autoscheduler::Tolerance tolerance(whole_, output);
    autoscheduler::Verdict verdict = tolerance.judge(difference, actual.size());
    if (!verdict.fault.empty() && ran_.build.kernels.empty())
      return tolerance.judge(difference, actual.size(), rounding_error_of(whole_, output, ran_.inputs, difference));
    if (verdict.fault.empty() && autoscheduler::is_all_nan(actual)) verdict.fail_as_only_nan();
    return verdict;
  }

  /// The kernels of a rewrite agree with their own definitions. This compares their result with the one they replace.
  void check_as_written(const Tensor& result) {
    const auto is_known = [&](const Tensor& tensor) { return tensor != result && values_.contains(tensor.node()); };
    const auto unknown_reads = [&](const Tensor& stage) {
      std::vector<Tensor> reads = ir::tensors_read(stage->body);
      std::erase_if(reads, is_known);
      return reads;
    };
    std::vector<Tensor> inputs;
    std::vector<Buffer> buffers;
    ir::Copies copies([&](const Tensor& read) {
      if (ir::is_constant(read)) return read;
      buffers.push_back(value_of(read));
      return inputs.emplace_back(
          placeholder(fmt::format("{}#{}", read.name(), inputs.size()), read.type(), read.shape()));
    });
    for (const Tensor& stage : ir::stages_in_order({result}, unknown_reads)) copies.copy(stage);
    const Pipeline written(result.name(), inputs, {copies.of(result)}, whole_.params());
    const Buffer& actual = value_of(result);
    add_row(result.name() + ", as written",
            autoscheduler::check_samples(written, buffers, ran_.inputs.params, actual, sampling()), actual.size());
  }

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
    rows_.push_back({verdict.only_nan        ? "NaN"
                     : verdict.fault.empty() ? "ok"
                                             : "FAIL",
                     name,
                     verdict.points == elements ? fmt::format("all {}", elements)
                                                : fmt::format("{} of {}", verdict.points, elements),
                     fmt::format("{:.1e}", verdict.error)});
    if (!verdict.fault.empty() && !verdict.only_nan) faults_.push_back(name + ": " + verdict.fault);
  }

  /// A tensor of NaNs on the way may yet be masked. An output of them fails.
  void add_final_row(const std::string& name, autoscheduler::Verdict verdict) {
    verdict.only_nan = false;
    add_row(name + ", end to end", verdict, verdict.points);
  }

  Workbench& bench_;
  const Workbench::Ran& ran_;
  const Pipeline& whole_;
  std::map<const void*, Buffer> values_;
  std::vector<Row> rows_{{"", "kernel", "elements", "error"}};
  std::vector<std::string> faults_;
  NonFiniteTracer tracer_;
};

}  // namespace

bool check_kernels(Workbench& bench, const Workbench::Ran& ran, const std::vector<Buffer>& outputs) {
  Checker checker(bench, ran);
  const Pipeline& pipeline = ran.build.schedule->pipeline();
  if (!pipeline.state().empty() || !ir::lengths_of(pipeline).empty()) {
    checker.check_whole(outputs);
  } else if (ran.build.kernels.empty()) {
    checker.check_hand_schedule(outputs);
  } else {
    for (const autoscheduler::ScheduledKernel& kernel : ran.build.kernels) checker.check_kernel(kernel);
    checker.check_outputs(outputs);
    checker.check_whole(outputs);
  }
  return checker.print();
}

}  // namespace weft::tools
