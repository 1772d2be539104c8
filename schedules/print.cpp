// A schedule for people to read: as its loop nests, and as the C++ that makes it.

#include <algorithm>
#include <map>
#include <set>

#include "dsl/error.h"
#include "dsl/print.h"
#include "schedules/lower/bindings.h"
#include "schedules/lower/intrinsics.h"
#include "schedules/lower/lower.h"
#include "schedules/rewrites/rewrite.h"
#include "schedules/targets/cpu_target.h"

namespace weft {
namespace {

using ir::ScheduleState;
using ir::StageState;

// The tile of each stage that is computed at a loop, in the order of their computing. Only lowering knows them.
using Tiles = std::vector<std::pair<Tensor, Shape>>;

Tiles tiles_of(const Schedule& schedule, const Tensor& root) {
  Tiles tiles;
  try {
    const Target target = schedule.state()[root].groups.parallel ? ir::cpu_target("x86-64") : Target{};
    ir::visit(ir::lower(schedule, root, target).body, [&](const ir::Stmt& stmt) {
      // A stage's first produce is its tile, and the later ones are its accumulators.
      if (stmt->kind == ir::StmtKind::produce &&
          std::ranges::count(tiles, stmt->stage, &Tiles::value_type::first) == 0) {
        tiles.emplace_back(stmt->stage, stmt->buffer.shape());
      }
    });
  } catch (const Error&) {
    return {};  // an unfinished schedule prints without them
  }
  return tiles;
}

void print_stage(const ScheduleState& state, const StageState& stage, const Tiles& tiles, int indent,
                 std::string& out) {
  const auto tile_of = [&](const Tensor& tensor) {
    return std::ranges::find(tiles, tensor, &Tiles::value_type::first);
  };
  const bool is_root = stage.placement == ir::Placement::root;
  const bool has_tile = !is_root && tile_of(stage.tensor) != tiles.end();
  const Shape& shape = has_tile ? tile_of(stage.tensor)->second : stage.tensor.shape();
  const bool has_extents = is_root || (has_tile && shape.size() == stage.axes.size());
  const ir::Extents extents = ir::loop_extents(stage, has_extents ? shape : stage.tensor.shape());
  const auto extents_text = [&](const std::vector<Axis>& loops) {
    Shape sizes;
    for (const Axis& loop : loops) sizes.push_back(extents.at(loop.node().get()));
    return (has_extents ? "" : "at most ") + shape_text(sizes);
  };

  const auto line = [&](const std::string& text) { out += std::string(indent, ' ') + text + '\n'; };
  const auto print_guests = [&](const std::vector<Axis>& loops) {
    std::vector<Tensor> guests = stage.attached;
    std::ranges::stable_sort(guests, {}, tile_of);
    for (const Tensor& guest : guests) {
      if (ir::contains(loops, *state[guest].at)) print_stage(state, state[guest], tiles, indent, out);
    }
  };
  const auto print_bound = [&](const char* unit, const std::vector<Axis>& loops) {
    if (loops.empty()) return;
    line(fmt::format("{} ({}) in {}:", unit, ir::names_of(loops), extents_text(loops)));
    indent += 2;
    print_guests(loops);
  };
  line(fmt::format("{} in {} memory{}{}:", stage.name(), ir::to_string(state.memory_of(stage)),
                   has_tile ? fmt::format(" ({})", shape_text(shape)) : "",
                   stage.prefetch > 0 ? fmt::format(", prefetched {} ahead", stage.prefetch) : ""));
  indent += 2;
  print_bound(stage.groups.parallel ? "parallel" : "groups", stage.groups.loops);
  print_bound("threads", stage.threads.loops);
  for (const bool lanes : {false, true}) {
    for (const ir::Loop& loop : stage.loops) {
      if (stage.is_bound(loop.axis) || lanes != (loop.kind == ir::LoopKind::vectorized)) continue;
      const char* kind = lanes ? "vectorized" : loop.kind == ir::LoopKind::unrolled ? "unrolled" : "for";
      line(fmt::format("{} {} in {}{}:", kind, loop.axis.name(), extents_text({loop.axis}),
                       loop.intrinsic ? ", by " + ir::to_cpp(*loop.intrinsic) : ""));
      indent += 2;
      print_guests({loop.axis});
    }
  }
  line(fmt::format("{}({}) = {}", stage.name(), ir::names_of(stage.axes), to_string(stage.body)));
}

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
  explicit CppWriter(const ScheduleState& state) : state_(state), next_stage_(ir::tensors_of(state.pipeline).size()) {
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
    text += fmt::format(
        "Tensor {} = {};\n", name,
        made != rewritten_.end() ? made->second : "s.pipeline().stage(" + quoted(state_.tensors[number].name()) + ")");
    return name;
  }

  std::string& loop_name(int stage, const Axis& axis) { return loops_[{stage, axis.node().get()}]; }

  std::string loop(int number, int index) {
    const StageState& stage = state_.stages[number];
    const Axis& axis = stage.known[index];
    if (!loop_name(number, axis).empty()) return loop_name(number, axis);
    const std::string owner = tensor(number);
    if (const int dimension = ir::index_of(stage.axes, axis); dimension >= 0) {
      text += fmt::format("Axis {} = {}.axes()[{}];\n", loop_name(number, axis) = fresh(axis.name()), owner, dimension);
      return loop_name(number, axis);
    }
    // All of the reduction's axes at once, before a primitive moves any of them.
    int position = 0;
    for (size_t i = stage.axes.size(); i < stage.known.size(); ++i) {
      if (made_.contains({number, static_cast<int>(i)})) continue;
      text += fmt::format("Axis {} = s[{}].reduction_loops()[{}];\n",
                          loop_name(number, stage.known[i]) = fresh(stage.known[i].name()), owner, position++);
    }
    return loop_name(number, axis);
  }

  void write_rewrite(const ir::Step& step, const std::string& stage) {
    std::vector<std::string> siblings;
    for (size_t i = 1; i < step.numbers.size(); ++i) siblings.push_back(tensor(static_cast<int>(step.numbers[i])));
    const std::string made = fresh(stage + "_made");
    text += fmt::format("std::vector<Tensor> {} = s[{}].rewrite(Rewrite::{}{});\n", made, stage,
                        ir::name_of(static_cast<Rewrite>(step.numbers[0])),
                        siblings.empty() ? "" : ", {" + join(siblings) + "}");
    for (int i = 0; i < step.new_tensors; ++i)
      rewritten_[static_cast<int>(next_stage_++)] = fmt::format("{}[{}]", made, i);
  }

  void write(const ir::Step& step) {
    const std::string& name = step.primitive;
    const std::string stage = tensor(step.stage);
    if (name == "rewrite") return write_rewrite(step, stage);
    std::vector<std::string> args;
    if (step.other >= 0) args.push_back(tensor(step.other));
    std::vector<std::string> loops;
    for (int index : step.loops) loops.push_back(loop(name == "compute_at" ? step.other : step.stage, index));
    const bool takes_list = name == "fuse" || name == "reorder" || name == "unroll" || name == "parallel" ||
                            name == "transform_layout" || name.starts_with("bind_") || name.starts_with("cache_read");
    if (!loops.empty() && (!takes_list || name == "cache_read")) {
      args.push_back(loops[0]);
      loops.erase(loops.begin());
    }
    if (takes_list) args.push_back("{" + join(loops) + "}");
    const int64_t number = step.numbers.empty() ? 0 : step.numbers[0];
    if (name == "store_in") {
      args.push_back(ir::to_cpp(static_cast<Memory>(number)));
    } else if (name == "tensorize") {
      args.push_back(ir::to_cpp(static_cast<Intrinsic>(number)));
    } else if (name == "bind") {
      args.push_back(fmt::format("Gpu::{}_{}", number < 3 ? "group" : "thread", "xyz"[number % 3]));
    } else if (!step.numbers.empty()) {
      args.push_back(std::to_string(number));
    }
    if (name == "split" && step.numbers[1] != 0) args.emplace_back("Tail::pad");
    const std::string result = declare_results(step);
    text +=
        fmt::format("{}s[{}].{}({});\n", result, stage, name == "cache_read_root" ? "cache_read" : name, join(args));
  }

  std::string name_results(const ir::Step& step) {
    std::vector<std::string> names;
    for (int index : step.made) {
      const Axis& axis = state_.stages[step.stage].known[index];
      names.push_back(loop_name(step.stage, axis) = fresh(axis.name()));
    }
    return join(names);
  }

  std::string declare_results(const ir::Step& step) {
    if (step.primitive == "split") return fmt::format("auto [{}] = ", name_results(step));
    if (step.primitive == "fuse") return fmt::format("Axis {} = ", name_results(step));
    if (step.primitive != "rfactor" && !step.primitive.starts_with("cache_read")) return "";
    const int made = static_cast<int>(next_stage_++);
    return fmt::format("Tensor {} = ", tensors_[made] = fresh(state_.tensors[made].name()));
  }

  const ScheduleState& state_;
  size_t next_stage_;
  std::set<std::string> taken_{"s"};
  std::map<int, std::string> tensors_;
  std::map<int, std::string> rewritten_;  // how to reach the tensors that rewrites made
  std::map<std::pair<int, const ir::VarNode*>, std::string> loops_;
  std::set<std::pair<int, int>> made_;  // the loops that steps made, by stage
};

}  // namespace

std::string to_string(const Schedule& schedule) {
  const ScheduleState& state = schedule.state();
  std::string out;
  const auto reads = [&](const Tensor& stage) { return ir::tensors_read(state[stage].body); };
  for (const Tensor& tensor : ir::stages_in_order(state.pipeline.outputs(), reads)) {
    const StageState& stage = state[tensor];
    if (stage.is_folded() || stage.placement == ir::Placement::in_place) {
      out += fmt::format("{} is computed {}\n", stage.name(), stage.is_folded() ? "when compiling" : "in place");
    } else if (stage.placement == ir::Placement::root) {
      print_stage(state, stage, stage.attached.empty() ? Tiles{} : tiles_of(schedule, tensor), 0, out);
    }
  }
  return out;
}

std::string Schedule::to_cpp() const { return CppWriter(*state_).text; }

}  // namespace weft
