#include "schedules/lower/nests.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "dsl/error.h"
#include "dsl/simplify.h"
#include "schedules/lower/bindings.h"
#include "schedules/lower/reductions.h"
#include "schedules/lower/regions.h"
#include "schedules/lower/storage.h"

namespace weft::ir {
namespace {

// One owner adds up this many slices of a cross-thread reduction. More take two rounds.

using Loops = std::vector<Loop>;

Loops filter(const Loops& loops, const auto& keep) {
  Loops kept;
  std::copy_if(loops.begin(), loops.end(), std::back_inserter(kept), keep);
  return kept;
}

Loops operator+(Loops a, const Loops& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

bool is_vector(const Loop& loop) { return loop.kind == LoopKind::vectorized; }
bool is_scalar(const Loop& loop) { return !is_vector(loop); }
bool is_reduction(const Loop& loop) { return loop.reduces; }
bool is_spatial(const Loop& loop) { return !loop.reduces; }
bool has_own_totals(const Loop& loop) { return is_spatial(loop) || is_vector(loop); }

// A tensorized nest holds only its multiply-adds, so it starts inside loop `last`: or nowhere, if that would take rows
// or columns from it.
void tensorize_within(Loops& loops, size_t last) {
  for (size_t i = 0; i <= last; ++i) {
    const std::optional<Intrinsic> intrinsic = std::exchange(loops[i].intrinsic, std::nullopt);
    if (intrinsic && i + 1 < loops.size() && !has_own_totals(loops[i + 1])) loops[i + 1].intrinsic = intrinsic;
  }
}

// What encloses the statement that is being built.
struct Context {
  Scope scope;
  bool in_spread = false;
  std::optional<Axis> lane;
};
using Builder = std::function<Block(const Context&)>;

// A scalar weight is worth a place in the code, where it costs no load and no argument.
Expr fold_constant_loads(const Expr& e) {
  return rewrite(e, [](const Expr& node) {
    if (node->op != Op::load || !is_constant(node->tensor) || node->tensor->data->size() != 1 ||
        bits_of(node.type()) == 64)
      return node;
    const bool in_bounds =
        std::all_of(node->args.begin(), node->args.end(), [](const Expr& i) { return i->range.within(0, 0); });
    return in_bounds ? make_float(node.type(), node->tensor->data->get(0)) : node;
  });
}

class StageBuilder {
 public:
  StageBuilder(const ScheduleState& schedule, Kernel& kernel, const Instance& instance)
      : schedule_(schedule),
        kernel_(kernel),
        instance_(instance),
        stage_(instance.stage),
        body_(widen_half(fold_constant_loads(stage_.body))),
        tuple_(scheduled_reductions()) {
    // A local stage that binds no threads is filled by the whole group.
    const bool spreads_all = instance.memory == Memory::local && !stage_.threads.made;
    for (const Axis& axis : stage_.groups.loops) groups_.push_back(*stage_.find_loop(axis));
    for (const Axis& axis : stage_.threads.loops) threads_.push_back(*stage_.find_loop(axis));
    for (const Loop& loop : stage_.loops) {
      if (stage_.is_bound(loop.axis)) continue;
      (spreads_all && !loop.reduces && loop.kind == LoopKind::serial ? threads_ : serial_).push_back(loop);
    }
    std::stable_partition(serial_.begin(), serial_.end(), is_scalar);
    slices_ = filter(threads_, is_reduction);
  }

  Block build(Context context) {
    if (instance_.memory == Memory::global) {
      kernel_.groups = enter(groups_, context);
      kernel_.threads = enter(threads_, context);
    }
    return attach(Memory::local, groups_ + threads_, context, build_nests(context));
  }

 private:
  Tuple scheduled_reductions() const {
    std::vector<Expr> reductions = outer_reductions(body_);
    std::erase_if(reductions, [&](const Expr& e) {
      const std::vector<Axis>& axes = e->reduction->axes;
      return axes.size() != stage_.reduced.size() ||
             !std::all_of(axes.begin(), axes.end(), [&](const Axis& a) { return contains(stage_.reduced, a); });
    });
    return Tuple(reductions);
  }

  Block build_nests(const Context& context) {
    if (stage_.reduced.empty()) {
      return per_thread(context, [&](const Context& c) {
        return nest(serial_, c, [&](const Context& inner) { return store(inner, {}); });
      });
    }
    // A spread holds no barrier, so there the threads combine once, outside every serial loop.
    const bool combines_outside = instance_.memory == Memory::local && !slices_.empty();
    const auto first_inner = std::find_if(serial_.begin(), serial_.end(),
                                          [&](const Loop& l) { return combines_outside || l.reduces || is_vector(l); });
    const Loops outer(serial_.begin(), first_inner);
    inner_ = {first_inner, serial_.end()};
    held_ = filter(inner_, has_own_totals);
    Shape steps;
    for (const Loop& loop : inner_) steps.push_back(has_own_totals(loop) ? 1 : instance_.extent_of(loop.axis));
    carries_ = plan_carries(tuple_, steps);
    if (!carries_.empty()) tensorize_within(inner_, carries_[0].loop);
    if (combines_outside) return reduce_across_threads(context);
    return per_thread(context, [&](const Context& c) {
      return nest(outer, c, [&](const Context& inner) {
        return slices_.empty() ? reduce_in_thread(inner) : reduce_across_threads(inner);
      });
    });
  }

  // The work of each thread, with the private stages that are computed at the bound loops.
  Block per_thread(const Context& context, const Builder& body) {
    if (instance_.memory == Memory::local) return spread(threads_, context, body);
    return attach(Memory::private_, groups_ + threads_, context, body(context));
  }

  Block spread(const Loops& loops, Context context, const Builder& body) {
    const std::vector<Axis> vars = enter(loops, context);
    context.in_spread = true;
    return {make_spread(vars, attach(Memory::private_, groups_ + threads_ + loops, context, body(context)))};
  }

  Block nest(std::span<const Loop> loops, Context context, const Builder& innermost) {
    if (loops.empty()) return innermost(context);
    const Loop& loop = loops[0];
    const Axis var = enter({loop}, context)[0];
    if (is_vector(loop)) context.lane = var;
    Block body = attach(Memory::private_, {loop}, context, nest(loops.subspan(1), context, innermost));
    StmtNode stmt = *make_loop(var, loop.kind, attach(Memory::local, {loop}, context, std::move(body)));
    stmt.intrinsic = loop.intrinsic;
    return {std::make_shared<const StmtNode>(std::move(stmt))};
  }

  std::vector<Axis> enter(const Loops& loops, Context& context) const {
    std::vector<Axis> vars;
    for (const Loop& loop : loops) {
      vars.push_back(make_axis(loop.axis.name(), instance_.extent_of(loop.axis)));
      context.scope.insert_or_assign({&instance_, loop.axis.node().get()}, vars.back());
    }
    return vars;
  }

  std::vector<Expr> vars_of(const Loops& loops, const Context& context) const {
    std::vector<Expr> vars;
    for (const Loop& loop : loops) vars.emplace_back(context.scope.at({&instance_, loop.axis.node().get()}));
    return vars;
  }

  Shape shape_of(const Loops& loops) const {
    Shape shape;
    for (const Loop& loop : loops) shape.push_back(instance_.extent_of(loop.axis));
    return shape;
  }

  ReductionWriter writer(const Context& context) const { return {kernel_, stage_.tensor, context.lane}; }

  // The epilogue. A cache is written whole, with zeros where the stage that it serves is out of range.
  Block store(const Context& context, const std::vector<Expr>& totals) {
    Bindings bindings(schedule_, instance_, context.scope);
    bindings.require(stage_.axes);
    bind_served_loops(bindings);
    std::vector<Expr> indices;
    for (const Axis& axis : stage_.axes) indices.push_back(bindings.position(axis));
    // Variables stand in for the totals, whose indices are already in terms of the loops.
    std::vector<Expr> stand_ins;
    Substitution values;
    for (const Expr& total : totals) {
      values[stand_ins.emplace_back(make_var(make_value_var("total", total.type(), range_of(total.type()))))
                 ->var.get()] = total;
    }
    Expr value =
        substitute(bindings.translate(simplify(totals.empty() ? body_ : tuple_.with_totals(body_, stand_ins))), values);
    value = make(Op::select, {all_of(bindings.served_guards()), value, make_int(value.type(), 0)});
    Block body;
    value = writer(context).hoist(value, body);
    body.push_back(make_store(instance_.buffer, indices, simplify_cast(instance_.buffer.type(), value), stage_.tensor));
    Block block = bindings.statements();
    append(block, guarded(all_of(bindings.own_guards()), std::move(body)));
    return block;
  }

  static Expr simplify_cast(Type type, const Expr& value) {
    return value->op == Op::cast && value->args[0].type() == type ? value->args[0] : make_cast(type, value);
  }

  // Readers count on the zeros wherever the access as it was written is out of range, whatever it simplifies to.
  void bind_served_loops(Bindings& bindings) const {
    if (instance_.served != nullptr) bindings.translate(stage_.body);
  }

  Block update(const Context& context, const TupleBuffers& accumulators) {
    Bindings bindings(schedule_, instance_, context.scope);
    bindings.require(stage_.axes);
    bindings.require(stage_.reduced);
    bind_served_loops(bindings);
    std::vector<Expr> values;
    for (const Expr& value : tuple_.values()) values.push_back(simplify(value));
    Guards kept = bindings.served_guards();
    Guards padded;
    for (const Guard* guard : bindings.own_guards()) (can_pad(*guard, values) ? padded : kept).push_back(guard);
    for (Expr& value : values) value = bindings.translate(value, padded);
    Block block = bindings.statements();
    append(block, guarded(all_of(kept), writer(context).update(tuple_, accumulators, vars_of(held_, context), values)));
    return block;
  }

  bool can_pad(const Guard& guard, const std::vector<Expr>& values) const {
    if (guard.split == nullptr || guard.split->tail != Tail::pad) return false;
    Axis loop = guard.split->to[0];
    while (const Relation* relation = stage_.definition_of(loop)) loop = relation->from[0];
    if (!stage_.find_loop(loop)->reduces) return true;
    return tuple_.is_sum() && std::all_of(values.begin(), values.end(), [&](const Expr& value) {
             return vanishes_in_tail(schedule_, stage_, *guard.split, value);
           });
  }

  // Carries the totals of `level` that the loops of `inner_` from `first` on span.
  Block carry(const Context& context, const std::vector<TupleBuffers>& levels, size_t level, size_t first) {
    const Loops loops = filter({inner_.begin() + static_cast<int>(first), inner_.end()}, has_own_totals);
    return nest(loops, context, [&](const Context& c) {
      return writer(c).carry(tuple_, levels[level], levels[level + 1], vars_of(held_, c));
    });
  }

  // The loops of `inner_` from `first` on, with the carries that start their iterations.
  Block update_nest(const Context& context, const std::vector<TupleBuffers>& levels, size_t first) {
    if (first == inner_.size()) return update(context, levels[0]);
    return nest({&inner_[first], 1}, context, [&](const Context& c) {
      Block block;
      for (size_t level = 0; level < carries_.size(); ++level) {
        if (carries_[level].loop != first) continue;
        const Axis& var = c.scope.at({&instance_, inner_[first].axis.node().get()});
        append(block, guarded(carries_[level].is_due(var), carry(c, levels, level, first)));
      }
      append(block, update_nest(c, levels, first + 1));
      return block;
    });
  }

  // Initialises and updates the accumulators, then hands each thread's totals to `finish`.
  Block accumulate(const Context& context, const std::function<Block(const Context&, const std::vector<Expr>&)>& finish,
                   Block* finished = nullptr) {
    std::vector<TupleBuffers> levels;
    Block block;
    while (levels.size() <= carries_.size()) {
      const TupleBuffers& totals = levels.emplace_back(
          writer(context).allocate(tuple_, levels.empty() ? "acc" : "blocks", Memory::private_, shape_of(held_)));
      append(block, totals.produce(nest(held_, context, [&](const Context& c) {
        return totals.store(vars_of(held_, c), tuple_.identities());
      })));
    }
    append(block, update_nest(context, levels, 0));
    for (size_t level = 0; level < carries_.size(); ++level) append(block, carry(context, levels, level, 0));
    const TupleBuffers& accumulators = levels.back();
    const Loops spatial = filter(held_, is_spatial);
    append(finished != nullptr ? *finished : block, nest(spatial, context, [&](const Context& c) {
             std::vector<Expr> indices = vars_of(spatial, c);
             if (spatial.size() == held_.size()) return finish(c, accumulators.load(indices));
             const Axis lane = make_axis("lane", instance_.extent_of(held_.back().axis));
             indices.emplace_back(lane);
             Block folded;
             const std::vector<Expr> totals = writer(c).fold(
                 tuple_, {lane}, [&](const auto& add) { return add(accumulators.load(indices)); }, folded);
             append(folded, finish(c, totals));
             return folded;
           }));
    return block;
  }

  Block reduce_in_thread(const Context& context) {
    return accumulate(context, [&](const Context& c, const std::vector<Expr>& totals) { return store(c, totals); });
  }

  Block reduce_across_threads(const Context& context) {
    const Loops spatial = filter(held_, is_spatial);
    const Loops lanes = filter(spatial, is_vector);
    const Loops owners = filter(spatial, is_scalar) + filter(threads_, is_spatial);
    const auto allocate = [&](int64_t slices) {
      Shape shape = shape_of(owners + lanes);
      shape.insert(shape.begin(), slices);
      return writer(context).allocate(tuple_, "partial", Memory::local, shape);
    };
    const auto at = [&](const Expr& slice, const Context& c) {
      std::vector<Expr> indices = vars_of(owners + lanes, c);
      indices.insert(indices.begin(), slice);
      return indices;
    };

    int64_t slices = element_count(shape_of(slices_));
    TupleBuffers partials = allocate(slices);
    const auto share = [&](const Context& c, const std::vector<Expr>& totals) {
      return partials.store(at(flat_index(vars_of(slices_, c), shape_of(slices_)), c), totals);
    };
    Block block;
    if (instance_.memory == Memory::local) {
      block = partials.produce(per_thread(context, [&](const Context& c) { return accumulate(c, share); }));
    } else {
      // The partials begin to live only after the update, so that they can reuse its tiles' storage.
      Block sharing;
      block = accumulate(context, share, &sharing);
      append(block, partials.produce(sharing));
    }

    Context shared = without_threads(context);
    if (slices > max_serial_slices) {
      const Axis part = make_axis("part", static_cast<int64_t>(std::sqrt(slices)));
      const Axis step = make_axis("step", ceil_div(slices, part.extent()));
      const Expr slice = step * part.extent() + part;
      const TupleBuffers fewer = allocate(part.extent());
      Context inner = shared;
      std::vector<Axis> vars = enter(owners, inner);
      vars.insert(vars.begin(), part);
      append(block, fewer.produce({make_spread(vars, nest(lanes, inner, [&](const Context& c) {
                                                 Block folded;
                                                 const auto add_slice = [&](const auto& add) {
                                                   return guarded(simplify(slice < slices),
                                                                  add(partials.load(at(slice, c))));
                                                 };
                                                 const std::vector<Expr> totals =
                                                     writer(c).fold(tuple_, {step}, add_slice, folded);
                                                 append(folded, fewer.store(at(part, c), totals));
                                                 return folded;
                                               }))}));
      partials = fewer;
      slices = part.extent();
    }
    const Axis slice = make_axis("slice", slices);
    append(block, spread(owners, shared, [&](const Context& owner) {
             return nest(lanes, owner, [&](const Context& c) {
               Block folded;
               const std::vector<Expr> totals = writer(c).fold(
                   tuple_, {slice}, [&](const auto& add) { return add(partials.load(at(slice, c))); }, folded);
               append(folded, store(c, totals));
               return folded;
             });
           }));
    return block;
  }

  Context without_threads(Context context) const {
    std::erase_if(context.scope, [&](const auto& entry) { return contains(kernel_.threads, entry.second); });
    return context;
  }

  // Puts before `body` the stages in `memory` that are computed at one of `loops` and that it reads.
  Block attach(Memory memory, const Loops& loops, const Context& context, Block body) {
    std::vector<const StageState*> guests;
    for (const Tensor& tensor : stage_.attached) {
      const StageState& guest = schedule_[tensor];
      const auto hosts = [&](const Loop& loop) { return same(loop.axis, *guest.at); };
      if (schedule_.memory_of(guest) == memory && std::any_of(loops.begin(), loops.end(), hosts))
        guests.push_back(&guest);
    }
    while (!guests.empty()) {
      // Readers go first, so that a region takes in all of its reads.
      const auto next = std::find_if(guests.rbegin(), guests.rend(), [&](const StageState* guest) {
        return std::none_of(guests.begin(), guests.end(),
                            [&](const StageState* other) { return depends_on(*other, guest->tensor); });
      });
      const StageState& guest = **next;
      guests.erase(std::next(next).base());
      if (is_read(guest.tensor, body, memory == Memory::local)) body = place(guest, memory, context, body);
    }
    return body;
  }

  bool depends_on(const StageState& stage, const Tensor& producer) const {
    const std::vector<Tensor> reads = tensors_read(stage.body);
    return std::any_of(reads.begin(), reads.end(), [&](const Tensor& read) {
      return read == producer ||
             (schedule_[read].placement == Placement::attached && depends_on(schedule_[read], producer));
    });
  }

  static bool is_read(const Tensor& tensor, const Block& block, bool in_spreads_too) {
    const std::vector<Tensor> reads = tensors_read(in_spreads_too ? block : without_spreads(block));
    return std::find(reads.begin(), reads.end(), tensor) != reads.end();
  }

  static Block without_spreads(const Block& block) {
    return rewrite(block, [](const Stmt& stmt) { return stmt->kind == StmtKind::spread ? Block{} : Block{stmt}; });
  }

  // A private tile serves no spread, whose points run on other threads. Such reads are left for `lower` to report.
  static Block redirect_outside_spreads(const Block& block, const std::function<Block(const Block&)>& redirect) {
    Block result;
    for (const Stmt& stmt : block) {
      if (stmt->kind == StmtKind::spread) {
        result.push_back(stmt);
      } else {
        result.push_back(with_body(redirect({with_body(stmt, {})})[0], redirect_outside_spreads(stmt->body, redirect)));
      }
    }
    return result;
  }

  Block place(const StageState& guest, Memory memory, const Context& context, const Block& body) {
    const bool local = memory == Memory::local;
    if (local && context.in_spread) {
      fail("memory-scope", guest.placed_at,
           fmt::format(
               "stage '{}' is in local memory, but loop '{}' of '{}', where it is computed, runs on single threads",
               guest.name(), guest.at->name(), stage_.name()),
           {"filling local memory takes the whole group: compute it at a loop of the kernel's root stage, or store it "
            "in private memory"});
    }
    std::optional<Region> region;
    Shape shape;
    if (guest.is_attached_cache()) {
      for (const Axis& loop : guest.axes) shape.push_back(instance_.extent_of(loop));
    } else {
      shape = region.emplace(guest, local ? body : without_spreads(body), local ? kernel_.threads : std::vector<Axis>{})
                  .shape();
    }
    const StageState& stage = region ? region->stage() : guest;
    const Tensor tile = make_buffer(guest.name(), guest.tensor.type(), shape);
    kernel_.buffers.push_back(stage_storage(stage, tile, memory));
    const Instance instance{stage,
                            tile,
                            memory,
                            loop_extents(stage, shape),
                            region ? region->origins() : std::vector<Expr>{},
                            region ? nullptr : &instance_};
    Block fill = StageBuilder(schedule_, kernel_, instance).build(local ? without_threads(context) : context);

    const auto redirect = [&](const Block& reader) {
      if (region) return region->redirect(reader, tile);
      return rewrite_exprs(reader, [&](const Expr& root) {
        return rewrite(root, [&](const Expr& e) {
          return e->op == Op::load && e->tensor == guest.tensor ? make_load(tile, e->args, e->where) : e;
        });
      });
    };
    Block block{make_produce(tile, std::move(fill), guest.tensor, guest.prefetch)};
    append(block, local ? redirect(body) : redirect_outside_spreads(body, redirect));
    return block;
  }

  const ScheduleState& schedule_;
  Kernel& kernel_;
  const Instance& instance_;
  const StageState& stage_;
  Expr body_;
  Tuple tuple_;
  Loops groups_;
  Loops threads_;
  Loops slices_;                // the threads that share a reduction
  Loops serial_;                // the vector loop last
  Loops inner_;                 // the serial loops from the first reduction loop on
  Loops held_;                  // those of them that the accumulator spans
  std::vector<Carry> carries_;  // at loops of `inner_`
};

}  // namespace

Kernel build_nests(const ScheduleState& schedule, const StageState& root) {
  Kernel kernel{.root = root.tensor};
  const Instance instance{root, root.tensor, Memory::global, loop_extents(root, root.tensor->shape)};
  kernel.body = StageBuilder(schedule, kernel, instance).build({});
  return kernel;
}

}  // namespace weft::ir
