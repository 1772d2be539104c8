// Elementwise stages, stencils and plain reductions: each thread takes a small tile of outputs, and reads what it
// needs.

#include <algorithm>
#include <cmath>
#include <utility>

#include "autoscheduler/partition/fusion.h"
#include "autoscheduler/partition/structure.h"
#include "autoscheduler/spaces/cost.h"
#include "dsl/simplify.h"

namespace weft::autoscheduler {
namespace {

constexpr int64_t max_unrolled_terms = 49;
constexpr int long_unroll = 8;
// Fitted, with the constants of cost.cpp.
constexpr double ragged_weight = 3.1;    // of the instructions, where tiles overhang
constexpr double held_registers = 0.53;  // a share of the window
constexpr double loads_in_flight = 34;
constexpr double guarded_trips = 0.076;  // for each load of a window that is not held
constexpr double wide_stall = 0.31;      // for a vector that takes several stores
constexpr double group_stall = 0.21;     // for each 256 threads that start and end together

struct Tiling {
  explicit Tiling(const Config& c) : lanes(c[0]), width(c[1]), height(c[2]), threads(c[3]), slices(c[4]) {}

  int lanes;   // along the last axis
  int width;   // along the one before
  int height;  // and the one before that
  int threads;
  int slices;  // threads that share the reduction
};

class DirectSpace : public Space {
 public:
  DirectSpace(Task task, Target target, Structure structure)
      : task_(std::move(task)),
        target_(std::move(target)),
        structure_(std::move(structure)),
        tiled_(varying(structure_.axes)),
        terms_(structure_.terms()) {
    std::reverse(tiled_.begin(), tiled_.end());
    if (tiled_.size() > 3) tiled_.erase(tiled_.begin() + 3, tiled_.end());
    const std::vector<Axis> reduced = varying(structure_.reduced);
    for (const Access& access : structure_.accesses) {
      Pattern& pattern = patterns_.emplace_back();
      for (size_t i = 0; i < tiled_.size(); ++i) pattern.along[i] = overlap(access.access, tiled_[i]);
      pattern.dense = !tiled_.empty() && access.is_contiguous_along(tiled_[0]);
      terms_are_contiguous_ |= !reduced.empty() && !access.constant && access.is_contiguous_along(reduced.back());
      if (can_hold(access) && !held_.defined() &&
          (pattern.along[0].window + pattern.along[1].window + pattern.along[2].window > 3)) {
        held_ = access.access->tensor;
        pattern.held = true;
      }
    }
    const auto extent = [&](size_t i) { return i < tiled_.size() ? tiled_[i].extent() : 1; };
    const bool tiles_help = !reduced.empty() || structure_.accesses.size() > 2;
    knobs_ = {{"lanes", up_to({1, 2, 4, 8}, extent(0))},
              {"width", up_to({1, 2, 3, 4, 7, 8}, tiles_help ? extent(1) : std::min<int64_t>(extent(1), 2))},
              {"height", up_to({1, 2, 4, 7}, tiles_help ? extent(2) : 1)},
              {"threads", up_to({1, 4, 8, 16, 32, 64, 128, 256}, element_count(structure_.output.shape()))},
              {"slices", up_to({1, 2, 4, 7, 8, 16, 32, 64, 128, 256, 512, 1024}, terms_ > 9 ? terms_ : 1)}};
  }

  const std::vector<Knob>& knobs() const override { return knobs_; }

  std::optional<Estimate> estimate(const Config& config) const override {
    const Tiling t(config);
    const int sizes[3] = {t.lanes, t.width, t.height};
    const double outputs = t.lanes * t.width * t.height;
    auto tiles = static_cast<double>(element_count(structure_.output.shape()));
    bool ragged = false;
    for (size_t i = 0; i < tiled_.size(); ++i) {
      tiles *= static_cast<double>(ceil_div(tiled_[i].extent(), sizes[i])) / static_cast<double>(tiled_[i].extent());
      ragged |= tiled_[i].extent() % sizes[i] != 0;
    }
    const auto terms = static_cast<double>(ceil_div(terms_, t.slices));
    const double wave = std::min(t.threads * t.slices, target_.wave_size);
    double loads = 0;
    double load_cycles = 0;
    double bytes = 0;
    double held = 0;
    double instructions = outputs * terms * structure_.term_operations;
    for (size_t a = 0; a < patterns_.size(); ++a) {
      const Access& access = structure_.accesses[a];
      const Pattern& pattern = patterns_[a];
      const bool guarded = access.access->op == ir::Op::inlined;
      const bool reuses = t.slices == 1 && terms_ <= max_unrolled_terms && (pattern.held || (!guarded && !ragged));
      double values = terms;
      for (size_t i = 0; i < tiled_.size(); ++i) values *= pattern.along[i].growth(sizes[i], reuses);
      const double count = access.loads * values / (pattern.dense ? std::min(t.lanes, 16 / access.element_bytes) : 1);
      const bool coalesced = terms_are_contiguous_ ? t.slices >= 8
                             : pattern.dense       ? t.threads >= 8
                                                   : pattern.along[0].stride == 0;
      loads += count;
      load_cycles += count * access_cycles(access.element_bytes * values / count * access.loads,
                                           pattern.along[0].stride == 0 ? 1 : wave, coalesced ? 1 : wave / 2);
      bytes += access.constant ? 0 : access.loads * access.element_bytes * values * (coalesced ? 1 : 2);
      instructions += count * (guarded ? 5 : 2) + values * (access.operations + (access.element_bytes < 4));
      held += reuses && outputs > t.lanes && !access.constant ? values : 0;
    }
    const double finishing = outputs * (structure_.epilogue_operations + 1 + 3 * ragged) +
                             12 * static_cast<double>(tiled_.size()) +
                             (t.slices > 1 ? outputs * std::min(t.slices, 32) / t.threads + 20 : 0);
    const double unrolled = terms <= max_unrolled_terms ? 1 : long_unroll / terms;
    const bool is_simplest = outputs == 1 && t.slices == 1;

    Work work{.groups = std::ceil(tiles / t.threads), .threads = static_cast<double>(t.threads * t.slices)};
    work.registers = outputs * structure_.accumulators + held_registers * held + 20;
    work.local_bytes = combining_bytes(t.slices, 4.0 * structure_.accumulators * outputs * t.threads);
    work.instructions = instructions * (ragged ? ragged_weight : 1) + finishing;
    work.arithmetic = work.instructions;
    work.round_trips = 1 + std::ceil(loads / (unrolled < 1 ? long_unroll : loads_in_flight)) +
                       guarded_trips * loads * (held_.defined() && t.width * t.height == 1);
    work.barriers = t.slices > 32 ? 3 : t.slices > 1 ? 2 : 0;
    // However large the body is, one copy of it must be allowed.
    work.code_size = std::min(instructions * unrolled + finishing, is_simplest ? 1000 : 1e9);
    if (is_simplest) work.registers = std::min<double>(work.registers, target_.registers_per_thread);
    work.load_cycles = std::ceil(work.threads / wave) * (load_cycles + outputs);
    work.stall = wide_stall * (t.lanes * size_of(structure_.output.type()) > 16) + group_stall * work.threads / 256;
    work.global_bytes =
        work.threads * (bytes / 2 + outputs * static_cast<double>(size_of(structure_.output.type())) / t.slices);
    work.useful_operations = static_cast<double>(task_.flops);
    work.least_bytes = static_cast<double>(task_.bytes);
    const auto d = [](auto value) { return static_cast<double>(value); };
    return estimate_time(work, target_,
                         {2, d(t.width), d(t.lanes), d(t.height), d(t.threads), d(t.slices), terms, 0, 0, 0, 0, outputs,
                          0, 0, loads, d(ragged)});
  }

  Schedule schedule(const Config& config) const override {
    const Tiling t(config);
    const bool holds = held_.defined() && t.slices == 1 && t.width * t.height > 1;
    Schedule s = holds ? Structure::merged(task_, {held_}) : structure_.schedule;
    Stage out = s[structure_.output];
    std::vector<Axis> outer = structure_.axes;
    std::vector<Axis> inner;
    const int sizes[3] = {t.lanes, t.width, t.height};
    for (size_t i = 0; i < tiled_.size(); ++i) {
      if (sizes[i] == 1) continue;
      const auto [tile, within] = out.split(tiled_[i], sizes[i]);
      outer[ir::index_of(outer, tiled_[i])] = tile;
      inner.insert(inner.begin(), within);
    }
    std::vector<Axis> groups;
    std::vector<Axis> threads;
    if (!outer.empty()) {
      const auto [group, thread] = out.split(out.fuse(outer), t.threads);
      groups = {group};
      threads = {thread};
    }

    std::vector<Axis> serial;
    std::vector<Axis> unrolled = out.reduction_loops();
    if (t.slices > 1) {
      const auto [rest, slice] = out.split(out.fuse(unrolled), t.slices, Tail::pad);
      threads.insert(terms_are_contiguous_ ? threads.end() : threads.begin(), slice);
      unrolled = {rest};
    }
    if (element_count(ir::extents_of(unrolled)) > max_unrolled_terms) {
      serial = std::exchange(unrolled, {});
      if (serial.back().extent() > 2 * long_unroll) {
        const auto [rest, step] = out.split(serial.back(), long_unroll, Tail::pad);
        serial.back() = rest;
        unrolled = {step};
      } else {
        unrolled = {serial.back()};
        serial.pop_back();
      }
    }
    unrolled.insert(unrolled.end(), inner.begin(), inner.end() - (t.lanes > 1));
    serial.insert(serial.end(), unrolled.begin(), unrolled.end());
    out.bind_groups(groups).bind_threads(threads).reorder(serial).unroll(unrolled);
    if (t.lanes > 1) out.vectorize(inner.back());
    if (holds) hold_window(s, threads[0], t.lanes);
    return s;
  }

 private:
  // How an access moves with an output axis: by `stride` for each step, over a `window` of terms.
  struct Overlap {
    double stride = 0;
    double window = 1;
    double span = 1;

    // The values that `size` outputs read, over those that one reads.
    double growth(int size, bool reuses) const {
      if (stride == 0) return 1;
      return reuses ? std::min<double>(size, ((size - 1) * stride + span) / window) : size;
    }
  };
  struct Pattern {
    Overlap along[3];
    bool dense = false;
    bool held = false;
  };

  Overlap overlap(const Expr& access, const Axis& axis) const {
    Overlap result{.stride = ir::uses(access, axis) ? 1.0 : 0.0};
    for (size_t d = access->op == ir::Op::inlined; d < access->args.size(); ++d) {
      if (!ir::uses(access->args[d], axis)) continue;
      for (const auto& [atom, coefficient] : ir::Linear::of(ir::simplify(access->args[d])).terms) {
        if (atom->var == axis.node()) {
          result.stride = std::abs(static_cast<double>(coefficient));
        } else if (atom->op == ir::Op::var && ir::contains(structure_.reduced, Axis(atom->var))) {
          result.window *= static_cast<double>(atom->range.max + 1);
          result.span += std::abs(static_cast<double>(coefficient * atom->range.max));
        }
      }
    }
    return result;
  }

  // Compilers do not merge repeats of a guarded load, so a padded input's window is worth a private stage.
  bool can_hold(const Access& access) const {
    const Expr& e = access.access;
    if (e->op != ir::Op::inlined || e->has_reduce || terms_ > max_unrolled_terms || structure_.accesses.size() > 2)
      return false;
    const auto is_affine = [](const Expr& index) {
      const ir::Linear sum = ir::Linear::of(ir::simplify(index));
      return std::all_of(sum.terms.begin(), sum.terms.end(), [](const auto& term) {
        return term.atom->op == ir::Op::var && std::abs(term.coefficient) <= 2;
      });
    };
    int reads = 0;
    for (const Tensor& stage : task_.pipeline.stages()) {
      ir::visit(stage->body, [&](const Expr& node) { return reads += node->tensor == e->tensor, true; });
    }
    return reads == 1 && std::all_of(e->args.begin() + 1, e->args.end(), is_affine) &&
           !task_.is(Trait::shared, e->tensor);
  }

  void hold_window(Schedule& s, const Axis& thread, int lanes) const {
    Stage window = s[held_].compute_at(structure_.output, thread).store_in(Memory::private_);
    const auto held =
        std::find_if(patterns_.begin(), patterns_.end(), [](const Pattern& pattern) { return pattern.held; });
    std::vector<Axis> loops = held_.axes();
    if (lanes > 1 && held->dense && held->along[0].window == 1) {
      const auto [rest, lane] = window.split(loops.back(), lanes);
      window.vectorize(lane);
      loops.back() = rest;
    }
    window.unroll(loops);
  }

  Task task_;
  Target target_;
  Structure structure_;
  std::vector<Axis> tiled_;  // the last axes that vary, the last first
  int64_t terms_;
  std::vector<Pattern> patterns_;  // beside the accesses
  Tensor held_;
  bool terms_are_contiguous_ = false;
  std::vector<Knob> knobs_;
};

}  // namespace

std::unique_ptr<Space> make_direct_space(const Task& task, const Target& target, Structure structure) {
  return std::make_unique<DirectSpace>(task, target, std::move(structure));
}

}  // namespace weft::autoscheduler
