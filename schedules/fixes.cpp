#include "schedules/fixes.h"

#include <algorithm>

#include "dsl/error.h"
#include "dsl/print.h"
#include "schedules/lower.h"
#include "schedules/state.h"
#include "schedules/verify/verify.h"

namespace weft::ir {
namespace {

struct Fix {
  std::string text;
  std::function<void(Schedule&)> apply;
};

bool compiles(Schedule schedule, const Fix& fix, const Target& target) {
  try {
    fix.apply(schedule);
    for (const Tensor& root : kernel_roots(schedule)) verify(lower(schedule, root, target), target);
    return true;
  } catch (const Error&) {
    return false;
  }
}

std::vector<Fix> unbound_stage_fixes(const ScheduleState& state, const Tensor& stage, const Target& target) {
  const std::string name = identifier(stage.name());
  std::vector<Fix> fixes{
      {fmt::format("s[{}].compute_inline();", name), [=](Schedule& s) { s[stage].compute_inline(); }}};
  for (const Tensor& reader : state.readers_of(stage)) {
    if (state[reader].groups.loops.empty()) continue;
    const Axis at = state[reader].groups.loops.back();
    fixes.push_back(
        {fmt::format("s[{}].compute_at({}, {}).store_in(Memory::local);", name, identifier(reader.name()), at.name()),
         [=](Schedule& s) { s[stage].compute_at(reader, at).store_in(Memory::local); }});
  }
  std::vector<Axis> spatial;
  for (const Loop& loop : state[stage].loops) {
    if (!loop.reduces && loop.kind == LoopKind::serial) spatial.push_back(loop.axis);
  }
  const int threads = std::min(target.max_threads, 64);
  fixes.push_back({fmt::format("auto [group, thread] = s[{0}].split(s[{0}].fuse({{{1}}}), {2}); "
                               "s[{0}].bind_groups({{group}}).bind_threads({{thread}});",
                               name, names_of(spatial), threads),
                   [=](Schedule& s) {
                     const auto [group, thread] = s[stage].split(s[stage].fuse(spatial), threads);
                     s[stage].bind_groups({group}).bind_threads({thread});
                   }});
  return fixes;
}

}  // namespace

void throw_with_fixes(const Error& error, const Schedule& schedule, const Tensor& root, const Target& target) {
  Diagnostic diagnostic = error.diagnostic();
  std::vector<Fix> fixes;
  if (diagnostic.code == "unbound-stage") {
    fixes = unbound_stage_fixes(schedule.state(), root, target);
    diagnostic.notes.emplace_back("autoschedule(s, target) schedules every stage that you have not");
  }
  for (const Fix& fix : fixes) {
    if (compiles(schedule, fix, target)) diagnostic.fixes.push_back(fix.text);
  }
  throw Error(std::move(diagnostic));
}

}  // namespace weft::ir
