// Elementwise stages, stencils and plain reductions on a CPU: each output vector reads what it needs.

#include <algorithm>
#include <cmath>

#include "autoscheduler/partition/fusion.h"
#include "autoscheduler/spaces/cost.h"
#include "autoscheduler/spaces/cpu/spaces.h"
#include "dsl/simplify.h"

namespace weft::autoscheduler {
namespace {

constexpr double most_unrolled_terms = 49;
constexpr double most_instructions = 1500;
// LLVM's time grows with the square of the branches in a block of unrolled code.
constexpr double most_branches = 160;
constexpr double enough_tasks = 14;

/// What a vector's lanes run along.
enum class Along : std::uint8_t { last_axis, all_axes, terms };

struct Tiling {
  explicit Tiling(const Config& c) : along(static_cast<Along>(c[0])), lanes(c[1]), vectors(c[2]), width(c[3]) {}

  Along along;
  int lanes;
  int vectors;  // side by side
  int width;    // along the axis before the last
};

class DirectSpace : public Space {
 public:
  DirectSpace(const Task& task, Target target, Structure structure)
      : target_(std::move(target)),
        unit_(target_),
        structure_(std::move(structure)),
        axes_(varying(structure_.axes)),
        reduced_(varying(structure_.reduced)),
        bytes_(static_cast<double>(task.bytes)),
        is_shared_(is_worth_sharing((bytes_ + static_cast<double>(task.flops)) / 8)) {
    for (const Access& access : structure_.accesses) {
      const auto across = [&](const Loops& axes) { return loads_across(access, axes); };
      const Loops last = axes_.empty() ? Loops{} : Loops{axes_.back()};
      patterns_.push_back(
          {.spread = {across(last), across(axes_), reduced_.empty() ? Spread::same : across({reduced_.back()})},
           .step = axes_.size() > 1 ? window_step(access.access, axes_.end()[-2]) : 0,
           .is_guarded = has_select(access.access)});
      branches_ += 2 * choices_of_load(access.access);
    }
    for (const Pattern& pattern : patterns_) widest_step_ = std::max(widest_step_, pattern.step);
    std::vector<int> alongs{static_cast<int>(Along::last_axis)};
    if (axes_.size() > 1) alongs.push_back(static_cast<int>(Along::all_axes));
    if (!reduced_.empty()) alongs.push_back(static_cast<int>(Along::terms));
    knobs_ = {{"along", alongs},
              {"lanes", up_to({1, 2, 4, 8, 16}, unit_.lanes)},
              {"vectors", {1, 2, 3, 4}},
              {"width", up_to({1, 2, 3, 4, 5, 7, 8}, axes_.size() > 1 ? axes_.end()[-2].extent() : 1)}};
  }

  const std::vector<Knob>& knobs() const override { return knobs_; }

  std::optional<Estimate> estimate(const Config& config) const override {
    const Tiling t(config);
    const auto d = [](auto value) { return static_cast<double>(value); };
    const bool is_simplest = t.lanes * t.vectors * t.width == 1;
    const bool in_terms = t.along == Along::terms;
    const int64_t extent = in_terms                     ? reduced_.back().extent()
                           : t.along == Along::all_axes ? element_count(structure_.output.shape())
                           : axes_.empty()              ? 1
                                                        : axes_.back().extent();
    const int64_t span = t.lanes * t.vectors;
    if (t.along != Along::last_axis && (t.width > 1 || t.lanes == 1)) return std::nullopt;
    if (!is_simplest && (span >= extent + t.lanes || t.lanes >= 2 * extent || (in_terms && t.vectors > 1)))
      return std::nullopt;
    const double totals = t.vectors * t.width;
    if (totals > 1 && totals * structure_.accumulators + 4 > unit_.registers) return std::nullopt;

    const double terms = d(structure_.terms()) * (in_terms ? d(ceil_div(extent, t.lanes)) / d(extent) : 1);
    const bool is_unrolled = !in_terms && terms <= most_unrolled_terms;
    const int64_t row = t.width > 1 ? axes_.end()[-2].extent() : 1;
    const double ragged =
        std::max(d(extent % span != 0) / d(ceil_div(extent, span)), d(row % t.width != 0) / d(ceil_div(row, t.width)));
    const double edges = std::min(1.0, ragged + edge_share(t.width));
    CpuWork work{
        .arithmetic = totals * (terms * std::max(1.0, structure_.term_operations - 1) + structure_.epilogue_operations),
        .stores = totals * (1 + 12 * ragged),
        .overhead = 4 + (is_unrolled ? 0 : 2 * terms),
        .latency = is_unrolled ? 0 : 4 * terms};
    for (size_t i = 0; i < patterns_.size(); ++i)
      add_access(work, structure_.accesses[i], patterns_[i], t, terms, edges);
    if (!is_simplest && totals * (is_unrolled ? terms : 1) * branches_ > most_branches) return std::nullopt;
    if (in_terms) work.overhead += 8 * t.lanes;
    if (!is_simplest && (work.arithmetic + work.loads) / (is_unrolled ? 1 : terms) > most_instructions)
      return std::nullopt;

    double tiles = d(element_count(structure_.output.shape())) * d(ceil_div(row, t.width)) / d(row);
    if (!in_terms) tiles *= d(ceil_div(extent, span)) / d(extent);
    // The more pixels a tile spans, the less its reads look like the streams that a processor fetches ahead.
    const double jumps = 1 + 0.5 * (t.width - 1) * std::pow(widest_step_, 3) / t.vectors;
    // The size of the code breaks ties, as it is paid for when compiling.
    const double cycles = tiles * work.cycles() * (1 + 0.004 * totals) + 0.5 * jumps * bytes_ * cycles_per_byte(bytes_);
    const double tasks = is_shared_ ? std::min(tiles, 8.0 * target_.compute_units) : 1;
    return estimate_cpu_time(
        tasks, cycles / tasks, target_,
        {2, d(t.width), d(t.vectors), d(t.lanes), d(t.along), terms, edges, work.loads, work.arithmetic});
  }

  Schedule schedule(const Config& config) const override {
    const Tiling t(config);
    Schedule s = structure_.schedule;
    Stage out = s[structure_.output];
    Loops outer = structure_.axes;
    Loops terms = structure_.reduced;
    Loops tile;
    if (t.along == Along::terms) {
      const auto [steps, lane] = out.split(reduced_.back(), t.lanes, Tail::pad);
      terms[ir::index_of(terms, reduced_.back())] = steps;
      out.reorder(outer + terms + Loops{lane}).vectorize(lane).parallel(tasks_of(outer));
      return s;
    }
    if (t.along == Along::all_axes) outer = {out.fuse(outer)};
    const auto cut = [&](const Axis& axis, int size) {
      const auto [whole, within] = out.split(axis, size);
      outer[ir::index_of(outer, axis)] = whole;
      return within;
    };
    if (t.width > 1) tile.push_back(cut(axes_.end()[-2], t.width));
    Loops lane;
    if (t.lanes * t.vectors > 1) {
      const auto [vector, within] =
          out.split(cut(t.along == Along::all_axes ? Axis(outer[0]) : axes_.back(), t.lanes * t.vectors), t.lanes);
      tile.push_back(vector);
      lane = {within};
    }
    // With the last axis of a window innermost, each value is used for all of its outputs as soon as it is loaded.
    const bool is_unrolled = points(terms) <= most_unrolled_terms;
    const bool slides = is_unrolled && !terms.empty();
    const Loops before(terms.begin(), terms.end() - slides);
    const Loops after(terms.end() - slides, terms.end());
    out.reorder(outer + before + tile + after + lane).unroll((is_unrolled ? terms : Loops{}) + tile);
    if (t.lanes > 1) out.vectorize(lane[0]);
    out.parallel(tasks_of(outer));
    return s;
  }

 private:
  /// How the elements that a vector's lanes read lie in memory.
  enum class Spread : std::uint8_t { same, dense, scattered };
  struct Pattern {
    Spread spread[3];  // by `Along`
    double step;       // the share of its values that the next output along the width adds to those of this one
    bool is_guarded;
  };

  static bool has_select(const Expr& access) {
    bool found = false;
    ir::visit(access, [&](const Expr& e) { return !(found |= e->op == ir::Op::select); });
    return found;
  }

  /// Unlike a check for padding, a choice between two loads is not taken out of a tile's interior.
  static int choices_of_load(const Expr& access) {
    int count = 0;
    ir::visit(access, [&](const Expr& e) {
      count += e->op == ir::Op::select && !e->args[0]->has_load && e->args[1]->has_load && e->args[2]->has_load;
      return e->has_load;
    });
    return count;
  }

  static Spread loads_across(const Access& access, const Loops& axes) {
    if (std::ranges::none_of(axes, [&](const Axis& axis) { return ir::uses(access.access, axis); }))
      return Spread::same;
    if (axes.size() == 1) return access.is_contiguous_along(axes[0]) ? Spread::dense : Spread::scattered;
    const ir::Linear own = ir::Linear::of(ir::flat_index(ir::as_exprs(axes), ir::extents_of(axes)));
    bool dense = true;
    ir::visit(access.access, [&](const Expr& e) {
      if (e->op != ir::Op::load) return e->has_load;
      ir::Linear rest = ir::Linear::of(ir::simplify(ir::flat_index(e->args, e->tensor->shape)));
      if (rest.terms.empty()) return false;
      rest.add(own, -1);
      dense &= std::ranges::none_of(axes, [&](const Axis& axis) { return ir::uses(rest.expr(), axis); });
      return false;
    });
    return dense ? Spread::dense : Spread::scattered;
  }

  double window_step(const Expr& access, const Axis& axis) const {
    if (!ir::uses(access, axis)) return 0;
    double stride = 1;
    double window = 1;
    for (size_t d = access->op == ir::Op::inlined; d < access->args.size(); ++d) {
      if (!ir::uses(access->args[d], axis)) continue;
      for (const auto& [atom, coefficient] : ir::Linear::of(ir::simplify(access->args[d])).terms) {
        if (atom->var == axis.node()) stride = std::abs(static_cast<double>(coefficient));
        if (atom->op == ir::Op::var && ir::contains(reduced_, Axis(atom->var)))
          window = static_cast<double>(atom->range.max + 1);
      }
    }
    return std::min(1.0, stride / window);
  }

  /// The share of the tiles that check each of their loads: those at a padded image's border, but for the ends of one
  /// dimension, which get code of their own.
  double edge_share(int width) const {
    if (axes_.size() < 3 || std::ranges::none_of(patterns_, &Pattern::is_guarded)) return 0;
    const auto inside = [](int64_t tiles) {
      return tiles == 1 ? 1 : static_cast<double>(tiles - 2) / static_cast<double>(tiles);
    };
    return 1 - inside(std::max(axes_.end()[-3].extent(), ceil_div(axes_.end()[-2].extent(), width)));
  }

  void add_access(CpuWork& work, const Access& access, const Pattern& pattern, const Tiling& t, double terms,
                  double edges) const {
    const Spread spread = pattern.spread[static_cast<int>(t.along)];
    const double shared = 1 + (t.width - 1) * (terms <= most_unrolled_terms ? pattern.step : std::ceil(pattern.step));
    const double checked = pattern.is_guarded ? edges : 0;
    const double values = terms * (spread == Spread::same ? 1 : t.vectors) * (shared + checked * (t.width - shared));
    const double gathering =
        spread != Spread::scattered || t.lanes == 1 ? 1 : t.lanes * (t.along == Along::all_axes ? 3 : 1);
    work.loads += values * access.loads * gathering;
    work.arithmetic += values * (access.operations + (access.element_bytes < 4) + (gathering - 1) * access.loads);
    work.overhead += values * checked * 3;
  }

  /// As few of the outer loops as give each thread several tasks.
  Loops tasks_of(const Loops& outer) const {
    Loops tasks;
    for (const Axis& loop : outer) {
      if (is_shared_ && points(tasks) < enough_tasks) tasks.push_back(loop);
    }
    return tasks;
  }

  Target target_;
  ir::VectorUnit unit_;
  Structure structure_;
  Loops axes_;  // those that vary
  Loops reduced_;
  double bytes_;
  bool is_shared_;
  double widest_step_ = 0;
  double branches_ = 0;            // in one term
  std::vector<Pattern> patterns_;  // beside the accesses
  std::vector<Knob> knobs_;
};

}  // namespace

std::unique_ptr<Space> make_cpu_direct_space(const Task& task, const Target& target, Structure structure) {
  return std::make_unique<DirectSpace>(task, target, std::move(structure));
}

}  // namespace weft::autoscheduler
