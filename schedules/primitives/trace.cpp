// Traces as JSON, and their replay.

#include "schedules/primitives/trace.h"

#include "dsl/error.h"
#include "dsl/json.h"
#include "schedules/state.h"

namespace weft {
namespace {

constexpr int trace_version = 1;

[[noreturn]] void bad_trace(const std::string& why) { fail("bad-trace", {}, "the schedule's trace " + why); }

template <typename T>
const T& entry(const std::vector<T>& items, int index, const ir::Step& step) {
  if (index < 0 || index >= std::ssize(items))
    bad_trace(fmt::format("does not fit this pipeline: its {} names something that is not there", step.primitive));
  return items[index];
}

void apply(const ir::Step& step, Schedule& schedule, std::vector<Tensor>& tensors) {
  const std::string& name = step.primitive;
  const Tensor tensor = entry(tensors, step.stage, step);
  Stage stage = schedule[{tensor, {}}];
  const auto other = [&] { return entry(tensors, step.other, step); };
  std::vector<Axis> loops;
  for (int loop : step.loops)
    loops.push_back(entry(schedule.state()[name == "compute_at" ? other() : tensor].known, loop, step));
  const auto loop = [&] { return entry(loops, 0, step); };
  const auto number = [&](int index, auto largest) {
    const int64_t value = entry(step.numbers, index, step);
    if (value < 0 || value > static_cast<int64_t>(largest))
      bad_trace(fmt::format("gives {} the value {}", name, value));
    return static_cast<decltype(largest)>(value);
  };
  const Location none;
  if (name == "split") {
    stage.split(loop(), number(0, INT32_MAX), number(1, Tail::pad), none);
  } else if (name == "fuse") {
    stage.fuse(loops, none);
  } else if (name == "reorder") {
    stage.reorder(loops, none);
  } else if (name == "unroll") {
    stage.unroll(loops, none);
  } else if (name == "vectorize") {
    stage.vectorize(loop(), 0, none);
  } else if (name == "tensorize") {
    stage.tensorize(loop(), number(0, Intrinsic::matrix), none);
  } else if (name == "parallel") {
    stage.parallel(loops, none);
  } else if (name == "bind_groups") {
    stage.bind_groups(loops, none);
  } else if (name == "bind_threads") {
    stage.bind_threads(loops, none);
  } else if (name == "bind") {
    stage.bind(loop(), number(0, Gpu::thread_z), none);
  } else if (name == "compute_inline") {
    if (schedule.state()[tensor].placement != ir::Placement::inlined) stage.compute_inline(none);
  } else if (name == "compute_at") {
    stage.compute_at(other(), loop(), none);
  } else if (name == "compute_root") {
    stage.compute_root(none);
  } else if (name == "compute_in_place") {
    stage.compute_in_place(none);
  } else if (name == "rfactor") {
    tensors.push_back(stage.rfactor(loop(), none));
  } else if (name == "rewrite") {
    std::vector<Tensor> siblings;
    for (int i = 1; i < std::ssize(step.numbers); ++i) siblings.push_back(entry(tensors, number(i, INT32_MAX), step));
    for (const Tensor& made : stage.rewrite(number(0, Rewrite::merge), siblings, none)) tensors.push_back(made);
  } else if (name == "store_in") {
    stage.store_in(number(0, Memory::image), none);
  } else if (name == "cache_read") {
    const Axis at = loop();
    tensors.push_back(stage.cache_read(other(), at, {loops.begin() + 1, loops.end()}, none));
  } else if (name == "cache_read_root") {
    tensors.push_back(stage.cache_read(other(), loops, none));
  } else if (name == "pad_storage") {
    stage.pad_storage(loop(), number(0, INT32_MAX), none);
  } else if (name == "transform_layout") {
    stage.transform_layout(loops, none);
  } else if (name == "prefetch") {
    stage.prefetch(number(0, INT32_MAX), none);
  } else {
    bad_trace(fmt::format("has the unknown primitive '{}'", name));
  }
}

}  // namespace

void ir::replay(Schedule& schedule, std::vector<Tensor> tensors, const Trace& trace) {
  for (const Step& step : trace) apply(step, schedule, tensors);
}

Schedule ir::replay(Pipeline pipeline, const Trace& trace) {
  Schedule schedule(std::move(pipeline));
  replay(schedule, schedule.state().tensors, trace);
  return schedule;
}

ir::Trace ir::trace_from_json(std::string_view json) {
  try {
    const auto parsed = parse_json<StrictJson>(json);
    if (parsed.at("version") != trace_version) {
      bad_trace(
          fmt::format("has version {}, and this release reads version {}", parsed.at("version").dump(), trace_version));
    }
    Trace steps;
    for (const auto& step : parsed.at("steps")) {
      steps.push_back({step.at("do").get<std::string>(), step.at("stage").get<int>(),
                       step.value("loops", std::vector<int>{}), step.value("with", std::vector<int64_t>{}),
                       step.value("other", -1)});
    }
    return steps;
  } catch (const nlohmann::json::exception& error) {
    bad_trace(fmt::format("is not valid: {}", error.what()));
  }
}

std::string ir::trace_to_json(const Trace& trace) {
  nlohmann::json steps = nlohmann::json::array();
  for (const Step& step : trace) {
    nlohmann::json& json = steps.emplace_back(nlohmann::json{{"do", step.primitive}, {"stage", step.stage}});
    if (!step.loops.empty()) json["loops"] = step.loops;
    if (!step.numbers.empty()) json["with"] = step.numbers;
    if (step.other >= 0) json["other"] = step.other;
  }
  return nlohmann::json{{"version", trace_version}, {"steps", std::move(steps)}}.dump();
}

std::string Schedule::to_json() const { return ir::trace_to_json(state_->trace); }

Schedule Schedule::from_json(Pipeline pipeline, std::string_view json) {
  return ir::replay(std::move(pipeline), ir::trace_from_json(json));
}

}  // namespace weft
