// A trace as the C++ that makes it.

#include <algorithm>
#include <map>
#include <set>

#include "dsl/error.h"
#include "dsl/print.h"
#include "schedules/bands.h"
#include "schedules/primitives/primitive.h"

namespace weft {
namespace {

using ir::ArgumentKind;
using ir::ScheduleState;
using ir::StageState;

std::string quoted(const std::string& text) {
  std::string out = "\"";
  for (const char c : text) {
    const bool plain = c >= ' ' && c <= '~' && c != '"' && c != '\\';
    out += plain ? std::string(1, c) : fmt::format("\\{:03o}", static_cast<unsigned char>(c));
  }
  return out + '"';
}

class CppWriter {
 public:
  /// `name` is the schedule's, and each line starts with `indent`.
  CppWriter(const ScheduleState& state, const char* name, const char* indent)
      : state_(state), name_(name), indent_(indent), next_stage_(ir::tensors_of(state.pipeline).size()) {
    for (const ir::Step& step : state.trace) {
      for (int loop : step.made) made_.emplace(step.stage, loop);
    }
    for (const ir::Step& step : state.trace) write(step);
  }

  std::string text;

 private:
  std::string fresh(const std::string& wanted) {
    const std::string base = ir::identifier(wanted);
    std::string name = base;
    for (int n = 2; ir::is_keyword(name) || !taken_.insert(name).second; ++n) name = fmt::format("{}_{}", base, n);
    return name;
  }

  std::string tensor(int number) {
    std::string& name = tensors_[number];
    if (!name.empty()) return name;
    name = fresh(state_.tensors[number].name());
    const auto made = rewritten_.find(number);
    text += fmt::format("{}Tensor {} = {};\n", indent_, name,
                        made != rewritten_.end()
                            ? made->second
                            : name_ + ".pipeline().stage(" + quoted(state_.tensors[number].name()) + ")");
    return name;
  }

  std::string& loop_name(int stage, const Axis& axis) { return loops_[{stage, axis.node().get()}]; }

  std::string loop(int number, int index) {
    const StageState& stage = state_.stages[number];
    const Axis& axis = stage.known[index];
    if (!loop_name(number, axis).empty()) return loop_name(number, axis);
    const std::string owner = tensor(number);
    if (const int dimension = ir::index_of(stage.axes, axis); dimension >= 0) {
      text += fmt::format("{}Axis {} = {}.axes()[{}];\n", indent_, loop_name(number, axis) = fresh(axis.name()), owner,
                          dimension);
      return loop_name(number, axis);
    }
    // All of the reduction's axes at once, before a primitive moves any of them.
    int position = 0;
    for (size_t i = stage.axes.size(); i < stage.known.size(); ++i) {
      if (made_.contains({number, static_cast<int>(i)})) continue;
      text += fmt::format("{}Axis {} = {}[{}].reduction_loops()[{}];\n", indent_,
                          loop_name(number, stage.known[i]) = fresh(stage.known[i].name()), name_, owner, position++);
    }
    return loop_name(number, axis);
  }

  std::string argument_text(const ir::StepArgument& argument) {
    const ArgumentKind kind = argument.declared.kind;
    if (kind == ArgumentKind::integer) return std::to_string(argument.numbers[0]);
    const ir::Choices& choices = argument.declared.choices;
    if (kind == ArgumentKind::choice) return fmt::format("{}::{}", choices.type, choices.names[argument.numbers[0]]);
    std::vector<std::string> names;
    for (const int64_t number : argument.numbers) {
      const bool is_loop = kind == ArgumentKind::loop || kind == ArgumentKind::loops;
      names.push_back(is_loop ? loop(argument.stage, static_cast<int>(number)) : tensor(static_cast<int>(number)));
    }
    return kind == ArgumentKind::loop || kind == ArgumentKind::tensor ? names[0] : "{" + join(names) + "}";
  }

  static bool is_default(const ir::StepArgument& argument) {
    const bool is_list =
        argument.declared.kind == ArgumentKind::loops || argument.declared.kind == ArgumentKind::tensors;
    return argument.declared.optional && (is_list ? argument.numbers.empty() : argument.numbers[0] == 0);
  }

  void write(const ir::Step& step) {
    const ir::Primitive& primitive = *ir::find_primitive(step.primitive);
    const std::string stage = tensor(step.stage);
    std::vector<ir::StepArgument> arguments = arguments_of(step, primitive);
    while (!arguments.empty() && is_default(arguments.back())) arguments.pop_back();
    std::vector<std::string> texts;
    for (const ir::StepArgument& argument : arguments) texts.push_back(argument_text(argument));
    const std::string result = declare_results(step, primitive.makes, stage);
    text += fmt::format("{}{}{}[{}].{}({});\n", indent_, result, name_, stage, primitive.method, join(texts));
  }

  std::string name_results(const ir::Step& step) {
    std::vector<std::string> names;
    for (int index : step.made) {
      const Axis& axis = state_.stages[step.stage].known[index];
      names.push_back(loop_name(step.stage, axis) = fresh(axis.name()));
    }
    return join(names);
  }

  std::string declare_results(const ir::Step& step, ArgumentKind makes, const std::string& stage) {
    if (makes == ArgumentKind::loops) return fmt::format("auto [{}] = ", name_results(step));
    if (makes == ArgumentKind::loop) return fmt::format("Axis {} = ", name_results(step));
    if (makes == ArgumentKind::tensor) {
      const int made = static_cast<int>(next_stage_++);
      return fmt::format("Tensor {} = ", tensors_[made] = fresh(state_.tensors[made].name()));
    }
    if (makes != ArgumentKind::tensors) return "";
    const std::string made = fresh(stage + "_made");
    for (int i = 0; i < step.new_tensors; ++i)
      rewritten_[static_cast<int>(next_stage_++)] = fmt::format("{}[{}]", made, i);
    return fmt::format("std::vector<Tensor> {} = ", made);
  }

  const ScheduleState& state_;
  std::string name_;
  const char* indent_;
  size_t next_stage_;
  std::set<std::string> taken_{"s", name_};
  std::map<int, std::string> tensors_;
  std::map<int, std::string> rewritten_;  // how to reach the tensors that rewrites made
  std::map<std::pair<int, const ir::VarNode*>, std::string> loops_;
  std::set<std::pair<int, int>> made_;  // the loops that steps made, by stage
};

}  // namespace

std::string Schedule::to_cpp() const {
  ir::with_bands(*this);
  std::string text;
  // First, so that each starts from nothing.
  for (const ir::BandSchedule& band : state_->bands) {
    std::vector<std::string> names;
    for (const ir::Var& length : band.lengths) names.push_back(quoted(length->name));
    text += fmt::format("{{\n  Schedule& band = s.band({{{}}}, {});\n{}}}\n", join(names), band.limit,
                        CppWriter(band.schedule.state(), "band", "  ").text);
  }
  return text + CppWriter(*state_, "s", "").text;
}

}  // namespace weft
