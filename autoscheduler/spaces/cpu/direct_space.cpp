// Elementwise stages, stencils and plain reductions on a CPU: each output vector reads what it needs.

#include <algorithm>
#include <cmath>

#include "autoscheduler/partition/fusion.h"
#include "autoscheduler/spaces/cpu/cost.h"
#include "autoscheduler/spaces/cpu/spaces.h"
#include "dsl/simplify.h"

namespace weft::autoscheduler {
namespace {

constexpr int64_t most_unrolled_terms = 49;
constexpr double most_instructions = 1500;
// LLVM's time grows with the square of the branches in a block of unrolled code.
constexpr double most_branches = 160;
constexpr int64_t enough_tasks = 14;

const Cost ragged_stores{"cpu_direct.ragged_stores", 12};                   // for a vector that overhangs
const Cost combining_instructions{"cpu_direct.combining_instructions", 8};  // for each lane of partial results
const Cost check_instructions{"cpu_direct.check_instructions", 3};
const Cost jump_weight{"cpu_direct.jump_weight", 0.5};
const Cost memory_share{"cpu_direct.memory_share", 0.5};
const Cost size_weight{"cpu_direct.size_weight", 0.004};  // which breaks ties, as code is paid for when compiling

/// What a vector's lanes run along.
enum class Along : std::uint8_t { last_axis, all_axes, terms };

struct Tiling {
  int direction;
  int lanes;
  int vectors;  // side by side
  int width;    // along the axis before the last

  Along along() const { return static_cast<Along>(direction); }
  int64_t span() const { return lanes * vectors; }
  double totals() const { return vectors * width; }
  bool is_simplest() const { return lanes * vectors * width == 1; }
};

class DirectSpace : public KnobSpace<Tiling> {
 public:
  explicit DirectSpace(const Subject& subject)
      : KnobSpace(subject),
        unit_(target_),
        axes_(varying(structure_.axes)),
        reduced_(varying(structure_.reduced)),
        bytes_(real(task_.bytes)),
        is_shared_(is_worth_sharing((bytes_ + real(task_.flops)) / 8)) {
    const auto typical = [&](const Loops& loops, size_t from_end) {
      return loops.size() < from_end ? 1 : task_.typical(loops[loops.size() - from_end]);
    };
    extents_ = {typical(axes_, 1), task_.typical(axes_), typical(reduced_, 1)};
    width_ = typical(axes_, 2);
    height_ = typical(axes_, 3);
    terms_ = task_.typical(reduced_);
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
    offer("along", &Tiling::direction, alongs);
    offer("lanes", &Tiling::lanes, up_to({1, 2, 4, 8, 16}, unit_.lanes));
    offer("vectors", &Tiling::vectors, {1, 2, 3, 4});
    offer("width", &Tiling::width, up_to({1, 2, 3, 4, 5, 7, 8}, width_));
  }

 private:
  std::optional<Estimate> estimate_tiling(const Tiling& t) const override {
    const bool in_terms = t.along() == Along::terms;
    const int64_t extent = extent_along(t.along());
    if (!makes_sense(t, extent)) return std::nullopt;

    const double terms = real(terms_) * (in_terms ? real(ceil_div(extent, t.lanes)) / real(extent) : 1);
    const bool is_unrolled = !in_terms && terms <= most_unrolled_terms;
    const int64_t row = t.width > 1 ? width_ : 1;
    const double ragged = std::max(overhanging_share(extent, t.span()), overhanging_share(row, t.width));
    const double edges = std::min(1.0, ragged + edge_share(t.width));
    CpuWork work{.arithmetic = t.totals() *
                               (terms * std::max(1.0, structure_.term_operations - 1) + structure_.epilogue_operations),
                 .stores = t.totals() * (1 + costs_[ragged_stores] * ragged),
                 .overhead = 4 + (is_unrolled ? 0 : 2 * terms),
                 .latency = is_unrolled ? 0 : 4 * terms};
    for (size_t i = 0; i < patterns_.size(); ++i)
      add_access(work, structure_.accesses[i], patterns_[i], t, terms, edges);
    if (in_terms) work.overhead += costs_[combining_instructions] * t.lanes;
    const bool is_too_long = t.totals() * (is_unrolled ? terms : 1) * branches_ > most_branches ||
                             (work.arithmetic + work.loads) / (is_unrolled ? 1 : terms) > most_instructions;
    if (is_too_long && !t.is_simplest()) return std::nullopt;

    double tiles = real(extent_along(Along::all_axes)) * real(ceil_div(row, t.width)) / real(row);
    if (!in_terms) tiles *= real(ceil_div(extent, t.span())) / real(extent);
    const double cycles = tiles * work.cycles(costs_) * (1 + costs_[size_weight] * t.totals()) + memory_cycles(t);
    const double tasks = is_shared_ ? std::min(tiles, 8.0 * target_.compute_units) : 1;
    const CpuDetails details{.space = CpuSpace::direct,
                             .rows = t.width,
                             .vectors = t.vectors,
                             .lanes = t.lanes,
                             .terms = terms,
                             .order = t.direction,
                             .loads = work.loads,
                             .arithmetic = work.arithmetic,
                             .checked_share = edges};
    return estimate_cpu_time(tasks, cycles / tasks, details, target_, costs_);
  }

  int64_t extent_along(Along along) const { return extents_[static_cast<int>(along)]; }

  bool makes_sense(const Tiling& t, int64_t extent) const {
    if (t.along() != Along::last_axis && (t.width > 1 || t.lanes == 1)) return false;
    if (t.is_simplest()) return true;
    if (t.span() >= extent + t.lanes || t.lanes >= 2 * extent || (t.along() == Along::terms && t.vectors > 1))
      return false;
    return t.totals() == 1 || t.totals() * structure_.accumulators + 4 <= unit_.registers;
  }

  static double overhanging_share(int64_t extent, int64_t size) {
    return extent % size == 0 ? 0 : 1 / real(ceil_div(extent, size));
  }

  // The more pixels a tile spans, the less its reads look like the streams that a processor fetches ahead.
  double memory_cycles(const Tiling& t) const {
    const double jumps = 1 + costs_[jump_weight] * (t.width - 1) * std::pow(widest_step_, 3) / t.vectors;
    return costs_[memory_share] * jumps * bytes_ * cycles_per_byte(bytes_, costs_);
  }

  Schedule schedule_tiling(const Tiling& t) const override {
    Schedule s = structure_.schedule;
    Stage out = s[structure_.output];
    Loops outer = structure_.axes;
    Loops terms = structure_.reduced;
    Loops tile;
    if (t.along() == Along::terms) {
      const auto [steps, lane] = out.split(reduced_.back(), t.lanes, Tail::pad);
      terms[ir::index_of(terms, reduced_.back())] = steps;
      out.reorder(outer + terms + Loops{lane}).vectorize(lane).parallel(tasks_of(outer));
      return s;
    }
    if (t.along() == Along::all_axes) outer = {out.fuse(outer)};
    const auto cut = [&](const Axis& axis, int size) {
      const auto [whole, within] = out.split(axis, size);
      outer[ir::index_of(outer, axis)] = whole;
      return within;
    };
    if (t.width > 1) tile.push_back(cut(axes_.end()[-2], t.width));
    Loops lane;
    if (t.lanes * t.vectors > 1) {
      const auto [vector, within] =
          out.split(cut(t.along() == Along::all_axes ? Axis(outer[0]) : axes_.back(), t.lanes * t.vectors), t.lanes);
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
    return 1 - inside(std::max(height_, ceil_div(width_, width)));
  }

  void add_access(CpuWork& work, const Access& access, const Pattern& pattern, const Tiling& t, double terms,
                  double edges) const {
    const Spread spread = pattern.spread[t.direction];
    const double shared = 1 + (t.width - 1) * (terms <= most_unrolled_terms ? pattern.step : std::ceil(pattern.step));
    const double checked = pattern.is_guarded ? edges : 0;
    const double values = terms * (spread == Spread::same ? 1 : t.vectors) * (shared + checked * (t.width - shared));
    const double gathering =
        spread != Spread::scattered || t.lanes == 1 ? 1 : t.lanes * (t.along() == Along::all_axes ? 3 : 1);
    work.loads += values * access.loads * gathering;
    work.arithmetic += values * (access.operations + (access.element_bytes < 4) + (gathering - 1) * access.loads);
    work.overhead += values * checked * costs_[check_instructions];
  }

  /// As few of the outer loops as give each thread several tasks.
  Loops tasks_of(const Loops& outer) const {
    Loops tasks;
    for (const Axis& loop : outer) {
      if (is_shared_ && task_.typical(tasks) < enough_tasks) tasks.push_back(loop);
    }
    return tasks;
  }

  ir::VectorUnit unit_;
  Loops axes_;  // those that vary
  Loops reduced_;
  Shape extents_;  // by `Along`. These four are of a typical call
  int64_t width_ = 1;
  int64_t height_ = 1;
  int64_t terms_ = 1;
  double bytes_;
  bool is_shared_;
  double widest_step_ = 0;
  double branches_ = 0;            // in one term
  std::vector<Pattern> patterns_;  // beside the accesses
};

}  // namespace

std::unique_ptr<Space> make_cpu_direct_space(const Subject& subject) { return std::make_unique<DirectSpace>(subject); }

}  // namespace weft::autoscheduler
