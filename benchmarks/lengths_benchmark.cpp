// What one plan for a range of lengths costs, beside a static plan for each size:
//
//   lengths_benchmark minilm.onnx --dim batch=1..8 --dim seq=1..256 --at batch=1,seq=7 --at batch=8,seq=256

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <functional>
#include <map>
#include <memory>
#include <sstream>

#include "autoscheduler/tune/check.h"
#include "codegen/plan/module.h"
#include "dsl/error.h"
#include "dsl/lengths.h"
#include "tools/build.h"
#include "tools/flags.h"

namespace weft::tools {
namespace {

using Lengths = std::map<std::string, std::int64_t>;

constexpr double turn_seconds = 0.1;

struct Flags {
  std::string source;
  CommonFlags common;
  std::vector<std::string> sizes;
  int rounds = 5;
  bool each_launch = false;
  bool cpu_time = false;
};

Lengths parse_lengths(const std::string& text) {
  Lengths lengths;
  std::istringstream words(text);
  for (std::string word; std::getline(words, word, ',');) {
    const std::size_t equals = word.rfind('=');
    std::istringstream digits(word.substr(equals + 1));
    if (equals == std::string::npos || !(digits >> lengths[word.substr(0, equals)]) || !digits.eof())
      fail("usage", {}, fmt::format("--at takes NAME=LENGTH,..., and was given '{}'", text));
  }
  return lengths;
}

Inputs inputs_at(const Pipeline& pipeline, const Lengths& lengths) {
  Inputs inputs{.tensors = random_inputs(pipeline, 0, lengths)};
  // Indices and masks, for which 1 is valid.
  for (Buffer& input : inputs.tensors) {
    for (std::int64_t i = 0; (input.type() == i32 || input.type() == i64) && i < input.size(); ++i) input.set(i, 1);
  }
  for (const Param& param : pipeline.params()) {
    const auto length = lengths.find(param.name());
    inputs.params.push_back(length != lengths.end()
                                ? static_cast<double>(length->second)
                                : autoscheduler::typical_value(param.type(), param.min(), param.max()));
  }
  return inputs;
}

// Launches are matched by their labels, so one that only one plan has stands alone.
void print_launches(Workbench& bench, const runtime::Plan* const (&plans)[2], const worker::PlanId (&ids)[2]) {
  std::vector<std::string> labels;
  std::map<std::string, double> times[2];
  for (const int i : {0, 1}) {
    const std::vector<double> each = bench.client().time_launches(ids[i], {}, patience_seconds);
    for (std::size_t launch = 0; launch < each.size(); ++launch) {
      const std::string& label = plans[i]->launches[launch].label;
      if (each[launch] > 0 && std::ranges::count(labels, label) == 0) labels.push_back(label);
      times[i][label] += each[launch];
    }
  }
  for (const std::string& label : labels)
    fmt::print("{:12.1f}{:12.1f}{:9}{}\n", times[0][label], times[1][label], "", label);
}

/// Gives the fastest run of one turn, in microseconds.
using Timer = std::function<double()>;

Timer by_latency(Workbench& bench, worker::PlanId id) {
  return [&bench, id] {
    const runtime::RunTiming timing{.warmups = 0, .runs = 100, .budget_seconds = turn_seconds};
    return std::ranges::min(bench.client().time_runs(id, timing, patience_seconds));
  };
}

Timer by_cpu_time(const runtime::Plan& plan, const Inputs& inputs) {
  Jit run(Module(std::make_shared<const ir::ModuleState>(ir::ModuleState{plan})));
  return [run, inputs]() mutable {
    const auto seconds = [] { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; };
    double fastest = INFINITY;
    for (const double end = seconds() + turn_seconds; std::isinf(fastest) || seconds() < end;) {
      run.reset_state();
      const double start = seconds();
      run(inputs.tensors, inputs.params);
      fastest = std::min(fastest, 1e6 * (seconds() - start));
    }
    return fastest;
  };
}

int compare(const Flags& flags) {
  Workbench bench(flags.common);
  const Source source = load_source(flags.source, flags.common.source);
  if (!source.schedule)
    fail("bad-source", {}, fmt::format("'{}' is a plan: give what it was compiled from", flags.source));
  const Pipeline& pipeline = source.schedule->pipeline();
  const runtime::Plan for_range = bench.build(source).plan;

  fmt::print("{} on {}\n{:>12}{:>12}{:>7}\n", source.name, bench.device().name, "range us", "static us", "ratio");
  double logarithms = 0;
  for (const std::string& size : flags.sizes) {
    const Lengths lengths = parse_lengths(size);
    const Pipeline fixed = ir::fix_lengths(pipeline, lengths);
    const runtime::Plan for_size = bench.build({.name = source.name, .schedule = Schedule(fixed)}).plan;
    const runtime::Plan* const plans[] = {&for_range, &for_size};
    const Inputs inputs[] = {inputs_at(pipeline, lengths), inputs_at(fixed, {})};
    worker::PlanId ids[2] = {};
    Timer timers[2];
    for (const int i : {0, 1}) {
      if (!flags.cpu_time) ids[i] = bench.load(*plans[i], inputs[i]);
      timers[i] = flags.cpu_time ? by_cpu_time(*plans[i], inputs[i]) : by_latency(bench, ids[i]);
    }
    // The two take turns, and the fastest run of each counts, so that other work on the machine matters little.
    double fastest[] = {INFINITY, INFINITY};
    for (int turn = 0; turn < 2 * flags.rounds; ++turn)
      fastest[turn % 2] = std::min(fastest[turn % 2], timers[turn % 2]());
    fmt::print("{:12.1f}{:12.1f}{:7.2f}  {}\n", fastest[0], fastest[1], fastest[0] / fastest[1], size);
    if (flags.each_launch) print_launches(bench, plans, ids);
    logarithms += std::log(fastest[0] / fastest[1]);
    for (const worker::PlanId id : ids) bench.client().unload(id);
  }
  fmt::print("{:31.2f}  geometric mean\n", std::exp(logarithms / static_cast<double>(flags.sizes.size())));
  return success;
}

}  // namespace
}  // namespace weft::tools

int main(int argc, char** argv) {
  using namespace weft::tools;
  CLI::App app("Times one plan for a range of lengths beside a static plan for each size.", "lengths_benchmark");
  Flags flags;
  app.add_option("SOURCE", flags.source, source_help)->required();
  add_common_flags(app, flags.common);
  app.add_option("--schedules", flags.common.schedules, "Tuning records, for both plans")->type_name("FILE");
  add_list(app, "--at", flags.sizes, "A size to compare at")->type_name("NAME=LENGTH,...")->required();
  app.add_option("--rounds", flags.rounds, "Turns of 0.1 s that each plan gets")->check(positive())->type_name("N");
  app.add_flag("--each-launch", flags.each_launch, "Also time the launches one by one");
  app.add_flag("--cpu-time", flags.cpu_time,
               "For a CPU target on a busy machine: count this process's time. Set WEFT_THREADS=1")
      ->excludes("--each-launch");
  return run_program(app, argc, argv, [&] { return compare(flags); });
}
