// Traces as JSON, and their replay.

#include "schedules/primitives/trace.h"

#include "dsl/error.h"
#include "dsl/json.h"
#include "schedules/bands.h"
#include "schedules/primitives/primitive.h"

namespace weft {
namespace {

constexpr int trace_version = 1;

template <typename T>
const T& entry(const std::vector<T>& items, int64_t index, const ir::Step& step) {
  if (index < 0 || index >= std::ssize(items)) ir::refuse_misfit(step);
  return items[index];
}

ir::ArgumentValue value_of(const ir::StepArgument& argument, const ir::Step& step, const ir::ScheduleState& state,
                           const std::vector<Tensor>& tensors) {
  const auto entries = [&]<typename T>(const std::vector<T>& items) {
    std::vector<T> found;
    for (const int64_t number : argument.numbers) found.push_back(entry(items, number, step));
    return found;
  };
  const auto loops = [&] { return entries(state[entry(tensors, argument.stage, step)].known); };
  switch (argument.declared.kind) {
    case ir::ArgumentKind::loop: return loops()[0];
    case ir::ArgumentKind::loops: return loops();
    case ir::ArgumentKind::tensor: return entries(tensors)[0];
    case ir::ArgumentKind::tensors: return entries(tensors);
    default: return argument.numbers[0];
  }
}

void apply(const ir::Step& step, Schedule& schedule, std::vector<Tensor>& tensors) {
  const Tensor tensor = entry(tensors, step.stage, step);
  const Stage stage = schedule[{tensor, {}}];
  const ir::Primitive* primitive = ir::find_primitive(step.primitive);
  if (primitive == nullptr) ir::refuse_trace(fmt::format("has the unknown primitive '{}'", step.primitive));
  // Several kernels may each inline one stage.
  if (step.primitive == "compute_inline" && schedule.state()[tensor].placement == ir::Placement::inlined) return;
  std::vector<ir::ArgumentValue> values;
  for (const ir::StepArgument& argument : arguments_of(step, *primitive))
    values.push_back(value_of(argument, step, schedule.state(), tensors));
  const ir::ArgumentValue made = primitive->call(stage, values, Location());
  if (const auto* one = std::get_if<Tensor>(&made)) tensors.push_back(*one);
  if (const auto* many = std::get_if<std::vector<Tensor>>(&made))
    tensors.insert(tensors.end(), many->begin(), many->end());
}

template <typename Read>
auto read_trace(std::string_view json, const Read& read) {
  try {
    const auto parsed = parse_json<StrictJson>(json);
    if (parsed.at("version") != trace_version) {
      ir::refuse_trace(
          fmt::format("has version {}, and this release reads version {}", parsed.at("version").dump(), trace_version));
    }
    return read(parsed);
  } catch (const nlohmann::json::exception& error) {
    ir::refuse_trace(fmt::format("is not valid: {}", error.what()));
  }
}

ir::Trace steps_from(const StrictJson& list) {
  ir::Trace steps;
  for (const auto& step : list) {
    steps.push_back({step.at("do").get<std::string>(), step.at("stage").get<int>(),
                     step.value("loops", std::vector<int>{}), step.value("with", std::vector<int64_t>{}),
                     step.value("other", -1)});
  }
  return steps;
}

nlohmann::json json_of(const ir::Trace& trace) {
  nlohmann::json steps = nlohmann::json::array();
  for (const ir::Step& step : trace) {
    nlohmann::json& json = steps.emplace_back(nlohmann::json{{"do", step.primitive}, {"stage", step.stage}});
    if (!step.loops.empty()) json["loops"] = step.loops;
    if (!step.numbers.empty()) json["with"] = step.numbers;
    if (step.other >= 0) json["other"] = step.other;
  }
  return {{"version", trace_version}, {"steps", std::move(steps)}};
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
  return read_trace(json, [](const StrictJson& parsed) { return steps_from(parsed.at("steps")); });
}

std::string ir::trace_to_json(const Trace& trace) { return json_of(trace).dump(); }

std::string Schedule::to_json() const {
  nlohmann::json json = json_of(state_->trace);
  ir::with_bands(*this);
  for (const ir::BandSchedule& band : state_->bands) {
    json["bands"].push_back({{"lengths", ir::names_of(band.lengths)},
                             {"limit", band.limit},
                             {"steps", json_of(band.schedule.state().trace)["steps"]}});
  }
  return json.dump();
}

Schedule Schedule::from_json(Pipeline pipeline, std::string_view json) {
  return read_trace(json, [&](const StrictJson& parsed) {
    Schedule schedule(std::move(pipeline));
    const std::vector<Tensor> tensors = schedule.state().tensors;
    for (const StrictJson& band : parsed.value("bands", StrictJson::array())) {
      ir::replay(schedule.band(band.at("lengths").get<std::vector<std::string>>(), band.at("limit").get<int64_t>(), {}),
                 tensors, steps_from(band.at("steps")));
    }
    ir::replay(schedule, tensors, steps_from(parsed.at("steps")));
    return schedule;
  });
}

}  // namespace weft
