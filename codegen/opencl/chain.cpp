#include "codegen/opencl/chain.h"

#include <algorithm>
#include <set>
#include <span>

#include "codegen/host_types.h"
#include "codegen/opencl/chain_layout.h"
#include "codegen/opencl/operations.h"
#include "codegen/opencl/ptx.h"
#include "codegen/opencl/steps.h"
#include "dsl/error.h"
#include "runtime/opencl/deferred_ptx.h"
#include "schedules/lower/phases.h"

namespace weft::opencl {
namespace {

using ir::chain_threads;
using ir::ticket_bytes;
using runtime::Argument;
using runtime::Launch;
using Kind = Argument::Kind;

constexpr int wave = 32;
constexpr int64_t piece_bytes = 16;
// What a chain takes whatever its phases do: the arena and its offset, weights, counters, and the two of the checks.
constexpr int own_arguments = 6;
constexpr size_t most_listed_states = (ticket_bytes - piece_bytes) / 8;  // They lie beside the ticket.
// The tables of all of a plan's chains may lie in one program, with the compiler's own constants.
constexpr double constant_memory_share = 0.75;

// The two counters are in different cache lines. Spins do not pass while another process has the device.
// A thread's number is read anew in each phase, or the compiler would keep what all phases derive from it in registers.
constexpr const char* protocol = R"(#ifndef weft_chain_defined
#define weft_chain_defined
uint weft_draw(__global uint* counters, __local uint* drawn, bool reports_done) {
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  if (get_local_id(0) == 0 && reports_done)
    asm volatile("red.release.gpu.global.add.u32 [%0], 1;" : : "l"(counters + 32) : "memory");
  if (get_local_id(0) == 32) *drawn = atomic_inc(counters);
  barrier(CLK_LOCAL_MEM_FENCE);
  return *drawn;
}
void weft_await(__global uint* counters, uint tickets) {
  for (uint done = 0, spins = 0; get_local_id(0) == 0 && done < tickets; ++spins) {
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(done) : "l"(counters + 32) : "memory");
    if (spins == 1u << 27) asm volatile("trap;");
  }
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
}
uint weft_thread(void) {
  uint thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  return thread;
}
void weft_warm(__global const uchar* weights, uint bytes, uint tickets, uint index) {
  const uint share = (bytes / tickets + 128) & ~127u;
  if (get_local_id(0) == 64 && index * share < bytes)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" : : "l"(weights + index * share), "r"(min(share, bytes - index * share)));
}
#endif
)";

// Null for an argument that the chain does not just pass on.
const char* callers_role(Kind kind) {
  switch (kind) {
    case Kind::input: return "input";
    case Kind::output: return "output";
    case Kind::state: return "state";
    case Kind::scalar: return "scalar";
    case Kind::pitch: return "pitch";
    case Kind::formula: return "length";
    default: return nullptr;
  }
}

// How one phase's groups are shared out.
struct Teams {
  Teams(const runtime::Kernel& kernel, const Phase& phase, const Target& target)
      : tickets(std::min<int64_t>(kernel.groups, target.compute_units)),
        threads(phase.has_barriers ? round_up(kernel.threads, wave) : kernel.threads),
        local_bytes(phase.local_bytes),
        count(std::min(ceil_div(kernel.groups, tickets), chain_threads / threads)) {
    if (phase.has_barriers) count = std::min<int64_t>(count, ir::most_teams);
    if (local_bytes > 0) count = std::min(count, ir::room_in_chain(target) / local_bytes);
  }

  int64_t tickets;
  int64_t threads;  // of a team. A barrier counts whole waves, so spare threads repeat the last one's work
  int64_t local_bytes;
  int64_t count;  // for each ticket
};

class ChainWriter {
 public:
  ChainWriter(const runtime::Plan& plan, std::span<const Launch> links, const std::map<uint32_t, Phase>& phases,
              const Target& target, ir::Formulas& formulas)
      : plan_(plan),
        links_(links),
        phases_(phases),
        target_(target),
        formulas_(formulas),
        layout_(plan, links, phases, target) {
    for (const Launch& link : links) {
      for (const Argument& argument : link.arguments) {
        if (argument.kind != Kind::arena) continue;
        arena_start_ = std::min(arena_start_, argument.offset);
        arena_end_ = std::max(arena_end_, argument.offset + argument.size);
      }
    }
  }

  /// Takes the bytes of its table, if it has one, out of `table_room`.
  std::pair<runtime::Kernel, Launch> write(uint32_t number, int64_t& table_room) {
    launch_ = {.kernel = number, .label = links_.front().label};
    if (links_.size() > 1) launch_.label += " to " + links_.back().label;
    std::string functions;
    std::vector<Step> steps;
    std::set<uint32_t> defined;
    for (size_t i = 0; i < links_.size(); ++i) {
      const runtime::Kernel& kernel = plan_.kernels[links_[i].kernel];
      if (defined.insert(links_[i].kernel).second)
        functions +=
            fmt::format("#ifndef weft_{0}_defined\n#define weft_{0}_defined\n{1}#endif\n", kernel.name, kernel.source);
      steps.push_back(step_of(i));
      launch_.flops += links_[i].flops;
      launch_.bytes_moved += links_[i].bytes_moved;
      launch_.checks.insert(launch_.checks.end(), links_[i].checks.begin(), links_[i].checks.end());
    }
    launch_.flops_formula = total(&Launch::flops, &Launch::flops_formula);
    launch_.bytes_formula = total(&Launch::bytes_moved, &Launch::bytes_formula);
    std::string start = target_.extended_local_bytes > 0 ? fmt::format("  {}\n", claim_all_registers()) : "";
    start += list_states();
    start += declare_own_arguments();
    const bool extends = local_bytes_ + ticket_bytes > target_.local_bytes || runtime::has_deferred_ptx(functions);
    const int64_t pieces = std::max<int64_t>(local_bytes_ / piece_bytes, 1);
    const std::string name = fmt::format("chain{}", number);
    const Sequence sequence = sequence_of(steps, name + "_steps", table_room);
    table_room -= sequence.table_bytes;
    const std::string source =
        fmt::format(R"({}{}{}
__kernel __attribute__((reqd_work_group_size({}, 1, 1)))
void {}(
    {}) {{
  {}
  __local uint drawn;
{}  // A phase has the tickets from `first` to `end`, and needs those before `ready` to be done.
  uint ticket = weft_draw(counters, &drawn, false), first = 0, end = 0, ready = 0;
{}  if (get_local_id(0) == 0 && ticket == end + get_num_groups(0) - 1) counters[0] = counters[32] = 0;
}}
)",
                    functions, protocol, sequence.table, chain_threads, name, join(parameters_, ",\n    "),
                    extends ? extended_local_memory("local_memory", pieces * piece_bytes)
                            : fmt::format("__local uint4 local_memory[{}];", pieces),
                    start, sequence.body);
    const auto groups = static_cast<uint64_t>(std::min<int64_t>(tickets_, target_.compute_units));
    return {{name, source, groups, chain_threads, static_cast<uint32_t>(local_bytes_ + ticket_bytes)}, launch_};
  }

 private:
  std::optional<runtime::Formula> total(uint64_t Launch::* most,
                                        std::optional<runtime::Formula> Launch::* formula) const {
    if (std::ranges::none_of(links_, [&](const Launch& link) { return (link.*formula).has_value(); })) return {};
    runtime::Formula sum = formulas_.number(0);
    for (const Launch& link : links_) {
      const runtime::Formula own =
          link.*formula ? *(link.*formula) : formulas_.number(static_cast<int64_t>(link.*most));
      sum = formulas_.combine(runtime::Term::Operation::add, sum, own);
    }
    return sum;
  }

  void declare(const std::string& parameter, const Argument& argument) {
    if (std::ranges::count(parameters_, parameter) > 0) return;
    parameters_.push_back(parameter);
    launch_.arguments.push_back(argument);
  }

  std::string declare_own_arguments() {
    declare("__global uint* counters", {Kind::counters});
    if (!layout_.constants.empty()) parameters_.emplace_back("__global const uchar* weights");
    for (size_t i = 0; i < layout_.constants.size(); ++i)
      launch_.arguments.push_back({i == 0 ? Kind::constant : Kind::joined, layout_.constants[i]});
    if (!launch_.checks.empty()) {
      declare("__global uint* status", {Kind::status});
      declare("const uint first_check", {Kind::first_check});
    }
    if (arena_end_ == 0) return {};
    declare(fmt::format("__global uchar* arena, const {} arena_offset", plan_.offset_bits == 32 ? "uint" : "ulong"),
            Argument::arena(arena_start_, arena_end_ - arena_start_));
    return "  arena += arena_offset;\n";
  }

  std::string callers(const Argument& argument) {
    std::string type = argument.kind == Kind::pitch || argument.kind == Kind::formula ? "const int" : "__global void*";
    if (argument.kind == Kind::scalar) {
      const Type scalar = *ir::from_dlpack(plan_.scalars[argument.index].type);
      type = "const " + stored_type(scalar == f16 ? f32 : scalar);
    }
    const std::string name = callers_role(argument.kind) + std::to_string(argument.index);
    declare(type + " " + name, argument);
    return name;
  }

  // Each layer has its own state, so the code that they share finds it in a list.
  std::string listed_state(const Argument& argument, Step& step) {
    const std::string name = callers(argument);
    const auto place = static_cast<size_t>(std::ranges::find(states_, name) - states_.begin());
    if (place >= most_listed_states) return name;
    if (place == states_.size()) states_.push_back(name);
    return fmt::format("states[{}]", step.number(place));
  }

  std::string list_states() const {
    if (states_.empty()) return {};
    std::string text =
        fmt::format("  __global void* __local states[{}];\n  if (get_local_id(0) == 0) {{\n", states_.size());
    for (size_t i = 0; i < states_.size(); ++i) text += fmt::format("    states[{}] = {};\n", i, states_[i]);
    return text + "  }\n";
  }

  std::vector<std::string> arguments_of(size_t link, Step& step) {
    std::vector<std::string> texts;
    for (const Argument& argument : links_[link].arguments) {
      switch (argument.kind) {
        case Kind::arena:
          texts.push_back(fmt::format("(__global void*)arena, {}", step.number(argument.offset - arena_start_)));
          break;
        case Kind::zero: texts.emplace_back("0"); break;
        case Kind::constant:
          texts.push_back(
              fmt::format("(__global const void*)(weights + {})", step.number(layout_.links[link].weights)));
          break;
        case Kind::joined: break;
        case Kind::status: texts.emplace_back("status"); break;
        case Kind::first_check: texts.push_back("first_check + " + step.number(launch_.checks.size())); break;
        case Kind::state: texts.push_back(listed_state(argument, step)); break;
        default: texts.push_back(callers(argument));
      }
    }
    return texts;
  }

  Step step_of(size_t link) {
    const runtime::Kernel& kernel = plan_.kernels[links_[link].kernel];
    const Phase& phase = phases_.at(links_[link].kernel);
    const Teams teams(kernel, phase, target_);
    local_bytes_ = std::max(local_bytes_, teams.count * teams.local_bytes);
    Step step;
    std::vector<std::string> arguments = arguments_of(link, step);
    const std::string thread = fmt::format("thread % {}", teams.threads);
    arguments.insert(
        arguments.end(),
        {fmt::format("local_memory + team * {}", teams.local_bytes / piece_bytes), "team", "group",
         teams.threads == kernel.threads ? thread : fmt::format("min({}, {}u)", thread, kernel.threads - 1)});

    const std::optional<runtime::Formula>& formula = links_[link].groups;
    const std::string groups = formula ? callers(Argument::formula(*formula)) : std::to_string(kernel.groups);
    const bool is_last = link + 1 == links_.size();
    // The last phase keeps its tickets however little it has to do: they wait until the counters can be cleared.
    const std::string tickets =
        formula && !is_last ? fmt::format("min({}, {})", groups, teams.tickets) : std::to_string(teams.tickets);
    std::string& text = step.text;
    const ChainLayout::Link& place = layout_.links[link];
    text = fmt::format("  for ({}first = end, end += {}; ticket < end; ticket = weft_draw(counters, &drawn, {})) {{\n",
                       place.waits ? "ready = " : "", tickets, !is_last);
    if (place.warms) {
      const std::vector<std::string> numbers{step.number(place.warm_start), step.number(place.warm_bytes)};
      text += fmt::format("    weft_warm(weights + {}, {}, ticket - first);\n", join(numbers), teams.tickets);
    }
    if (link > 0) text += "    weft_await(counters, ready);\n";
    const int64_t round = teams.count * teams.tickets;
    text += fmt::format("    const uint thread = weft_thread(), team = thread / {};\n    #pragma unroll 1\n",
                        teams.threads);
    text += fmt::format("    for (uint group = team * {} + ticket - first; team < {} && group < {}; group += {}) {{\n",
                        teams.tickets, teams.count, groups, round);
    text += fmt::format("      {}({});\n", kernel.name, join(arguments));
    if (static_cast<int64_t>(kernel.groups) <= round) {
      text += "      break;\n";
    } else if (phase.has_barriers) {
      text += fmt::format("      {}\n", team_barrier("team", kernel.threads));
    }
    text += "    }\n  }\n";
    tickets_ += teams.tickets;
    return step;
  }

  const runtime::Plan& plan_;
  std::span<const Launch> links_;
  const std::map<uint32_t, Phase>& phases_;
  const Target& target_;
  ir::Formulas& formulas_;
  const ChainLayout layout_;
  Launch launch_;
  std::vector<std::string> parameters_;
  std::vector<std::string> states_;
  uint64_t arena_start_ = UINT64_MAX;
  uint64_t arena_end_ = 0;
  int64_t tickets_ = 0;  // of the phases so far, at most
  int64_t local_bytes_ = 0;
};

// How many of `launches`, from the first, make one chain.
size_t chain_length(std::span<const Launch> launches, const std::map<uint32_t, Phase>& phases, const Target& target) {
  std::set<std::pair<Kind, uint32_t>> arguments;
  size_t length = 0;
  for (; length < launches.size() && phases.contains(launches[length].kernel); ++length) {
    for (const Argument& argument : launches[length].arguments) {
      if (callers_role(argument.kind)) arguments.emplace(argument.kind, argument.index);
    }
    if (launches[length].groups) arguments.emplace(Kind::formula, *launches[length].groups);
    if (length > 0 && std::ssize(arguments) + own_arguments > target.max_arguments) break;
  }
  return length;
}

}  // namespace

Phase::Phase(const ir::Kernel& kernel)
    : has_barriers(ir::has_barrier(kernel.body)), local_bytes(ir::aligned_local_bytes(kernel)) {
  for (const ir::Parameter& parameter : kernel.signature) {
    if (parameter.tensor == kernel.buffer(kernel.root).owner) break;
    written += parameter.is_storage();
  }
}

std::string team_barrier(const std::string& team, int64_t threads) {
  return fmt::format(R"(asm volatile("bar.sync %0, {};" : : "r"({} + 1) : "memory");)", round_up(threads, wave), team);
}

std::vector<size_t> join_chains(runtime::Plan& plan, const std::map<uint32_t, Phase>& phases,
                                const std::vector<size_t>& breaks, const Target& target, ir::Formulas& formulas) {
  std::vector<runtime::Kernel> kernels;
  std::vector<Launch> launches;
  std::vector<size_t> lasts;
  std::map<uint32_t, uint32_t> numbers;
  auto table_room = static_cast<int64_t>(constant_memory_share * static_cast<double>(target.constant_bytes));
  for (size_t first = 0; first < plan.launches.size(); first = lasts.back() + 1) {
    const auto next_break = std::ranges::upper_bound(breaks, first);
    const size_t end = next_break == breaks.end() ? plan.launches.size() : *next_break;
    const std::span<const Launch> rest = std::span(plan.launches).subspan(first, end - first);
    const size_t length = chain_length(rest, phases, target);
    lasts.push_back(first + std::max<size_t>(length, 1) - 1);
    const auto number = static_cast<uint32_t>(kernels.size());
    if (length > 0) {
      auto [kernel, launch] = ChainWriter(plan, rest.first(length), phases, target, formulas).write(number, table_room);
      kernels.push_back(std::move(kernel));
      launches.push_back(std::move(launch));
      continue;
    }
    const auto [entry, fresh] = numbers.emplace(rest[0].kernel, number);
    if (fresh) kernels.push_back(plan.kernels[rest[0].kernel]);
    launches.emplace_back(rest[0]).kernel = entry->second;
  }
  plan.kernels = std::move(kernels);
  plan.launches = std::move(launches);
  return lasts;
}

}  // namespace weft::opencl
