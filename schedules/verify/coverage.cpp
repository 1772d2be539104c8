#include <algorithm>

#include "dsl/error.h"
#include "schedules/verify/checks.h"
#include "schedules/verify/instance.h"
#include "schedules/verify/solver.h"

namespace weft::ir::proof {
namespace {

/// Holds where some visit to `store` writes `element`. `writer` is an existential instance of it.
Formula writes(Problem& problem, Instance& writer, const Access& store, const std::vector<Axis>& loops,
               const std::vector<Affine>& element, const Site* reached = nullptr) {
  std::vector<Formula> parts;
  // A loop that is itself an index needs no search, and what follows from it then matches the reader's own unknowns.
  for (std::size_t i = 0; i < element.size(); ++i) {
    if (store.indices[i]->op != Op::var) continue;
    const Axis loop{store.indices[i]->var};
    if (contains(loops, loop) && writer.pin(loop, element[i])) {
      parts.push_back(at_most(element[i], loop.extent() - 1));
    }
  }
  parts.push_back(writer.happens(reached));
  const std::vector<Affine> indices = writer.indices();
  for (std::size_t i = 0; i < element.size(); ++i) parts.push_back(equals(indices[i], element[i]));
  return all({problem.take_existential_definitions(), all(std::move(parts))});
}

/// The span of the outermost loop around `site` that is not around `other`, or else of `site` alone.
Scope own_span(const Site& site, const Site& other) {
  for (const Scope* scope : site.scopes) {
    if (scope->repeats() && !scope->holds(other.position)) return *scope;
  }
  return {.begin = site.position, .end = site.position + 1};
}

/// Whether all that `store` writes in one iteration of the loops around both is still there for `load`.
bool reaches(const Accesses& program, const Access& store, const Access& load) {
  if (!store.is_store || store.buffer != load.buffer || store.position > load.position) return false;
  const Scope between{.begin = own_span(store, load).begin, .end = own_span(load, store).end};
  const auto undefines = [&](const std::pair<int, Tensor>& produce) {
    return produce.second == load.buffer->tensor && between.holds(produce.first);
  };
  const auto overwrites = [&](const Access& other) {
    return other.is_store && other.buffer != load.buffer && between.holds(other.position) &&
           share_storage(*other.buffer, *load.buffer);
  };
  return std::ranges::none_of(program.produces, undefines) && std::ranges::none_of(program.accesses, overwrites);
}

/// If `stores` leave an element that `load` reads unwritten, says which.
std::optional<std::string> find_unwritten_read(const Kernel& kernel, const Access& load,
                                               const std::vector<const Access*>& stores, long operations) {
  Problem problem;
  Instance reader{problem, kernel, load};
  const std::vector<Affine> element = reader.indices();
  const Formula happens = reader.happens();
  std::deque<Instance> writers;
  std::vector<Formula> witnesses;
  for (const Access* store : stores) {
    Instance& writer = writers.emplace_back(problem, kernel, *store, true);
    writer.share(kernel.groups, reader);
    const bool same_thread = load.buffer->memory == Memory::private_;
    if (same_thread) writer.share(kernel.threads, reader);
    for (const Scope* loop : common_loops(load, *store)) writer.share(loop->stmt->vars, reader);
    witnesses.push_back(
        writes(problem, writer, *store, store->iteration_vars(kernel), element, same_thread ? &load : nullptr));
  }
  const Formula facts = all({problem.definitions(), happens, within_shape(element, load.buffer->tensor.shape())});
  const std::optional<Point> point = find_point_without_witness(problem.unknowns(), facts, witnesses, operations);
  if (!point) return std::nullopt;
  const std::string at = reader.describe(variables_in(load.indices), *point);
  return fmt::format("{}it reads {} of the tile", at.empty() ? "" : "at " + at + " ",
                     element_text(load.name(), element, *point));
}

void check_read(const Accesses& program, const Access& load, long operations) {
  std::vector<const Access*> stores;
  for (const Access& store : program.accesses) {
    if (reaches(program, store, load)) stores.push_back(&store);
  }
  std::optional<std::string> example;
  try {
    // An accumulator's first store is enough, and its updates would only make the proof longer.
    if (stores.size() > 1 && !find_unwritten_read(program.kernel, load, {stores[0]}, operations)) return;
    example = find_unwritten_read(program.kernel, load, stores, operations);
  } catch (const Undecided&) {
    fail_unproved(load.where, fmt::format("stage '{}' reads only what was written of '{}'", load.stage, load.name()));
  }
  if (!example) return;
  const bool is_private = load.buffer->memory == Memory::private_;
  fail("unwritten-read", load.where,
       fmt::format("stage '{}' reads an element of '{}' that its {} has not written", load.stage, load.name(),
                   is_private ? "thread" : "group"),
       {*example, fmt::format("'{}' is in {} memory", load.name(), is_private ? "private" : "local")});
}

void check_root(const Accesses& program, long operations) {
  const Kernel& kernel = program.kernel;
  const Tensor& root = kernel.root;
  Problem problem;
  std::vector<Affine> element;
  for (const std::int64_t extent : root.shape()) element.push_back(problem.fresh({0, extent - 1}));
  try {
    std::deque<Instance> writers;
    std::vector<Formula> witnesses;
    for (const Access& store : program.accesses) {
      if (store.buffer->tensor != root) continue;
      Instance& writer = writers.emplace_back(problem, kernel, store, true);
      witnesses.push_back(writes(problem, writer, store, store.iteration_vars(kernel), element));
    }
    if (const auto point =
            find_point_without_witness(problem.unknowns(), problem.definitions(), witnesses, operations)) {
      fail("unwritten-result", root->where, fmt::format("stage '{}' is not written whole", root.name()),
           {fmt::format("no thread writes {}", element_text(root.name(), element, *point))});
    }
  } catch (const Undecided&) {
    fail_unproved(root->where, fmt::format("stage '{}' is written whole", root.name()));
  }
}

}  // namespace

void check_coverage(const Accesses& program, long operations) {
  for (const Access& access : program.accesses) {
    const Memory memory = access.buffer->memory;
    if (!access.is_store && (memory == Memory::local || memory == Memory::private_)) {
      check_read(program, access, operations);
    }
  }
  check_root(program, operations);
}

}  // namespace weft::ir::proof
