// Contractions on a CPU, as matrix products. A tile of totals stays in the vector registers while the terms stream
// past. A task is a block of such tiles, sized for the caches, for which it first gathers its operands.

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "autoscheduler/partition/fusion.h"
#include "autoscheduler/spaces/cost.h"
#include "autoscheduler/spaces/cpu/spaces.h"
#include "dsl/simplify.h"

namespace weft::autoscheduler {
namespace {

constexpr int widest_vector = 16;
constexpr int64_t longest_block = 8192;  // of terms
constexpr double cold_cycles_per_byte = 0.12;
constexpr double most_scratch_bytes = 2 << 20;

/// How the operand that does not depend on the columns reaches the registers.
enum class Feed : std::uint8_t {
  in_place,  // read where it lies
  gathered,  // each task copies its rows, with all of their terms side by side
  whole,     // computed once by a kernel of its own, as a padded image is, and then read in place
};

struct Tiling {
  explicit Tiling(const Config& c)
      : rows(c[0]),
        vectors(c[1]),
        row_tiles(c[2]),
        column_tiles(c[3]),
        terms(c[4]),
        unroll(c[5]),
        feed(static_cast<Feed>(c[6])),
        stage_a(feed == Feed::gathered),
        stage_b(c[7] != 0),
        rows_outside(c[8] != 0) {}

  int rows;  // of a register tile
  int vectors;
  int row_tiles;  // of a task
  int column_tiles;
  int terms;  // in a block, after which the totals go back to memory
  int unroll;
  Feed feed;
  bool stage_a;
  bool stage_b;
  bool rows_outside;  // whether a task finishes each row of tiles before the next
};

/// The sizes that cut `extent` into nearly equal parts.
std::vector<int> block_sizes(int64_t extent) {
  std::vector<int> sizes;
  for (const int size :
       {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 14, 16, 17, 20, 22, 24, 25, 28, 32, 33, 40, 48, 49, 64}) {
    if (size < extent) sizes.push_back(size);
  }
  if (extent <= 128) sizes.push_back(static_cast<int>(extent));
  return sizes;
}

/// Whether the reduction is one sum of products of integers that fit 16 bits.
bool sums_short_products(const Structure& structure) {
  const Expr& term = structure.summand;
  return term.defined() && term->op == ir::Op::mul && term.type() == i32 &&
         std::ranges::all_of(term->args, ir::fits_16_bits);
}

class ContractionSpace : public Space {
 public:
  ContractionSpace(Task task, Target target, Structure structure)
      : task_(std::move(task)),
        target_(std::move(target)),
        unit_(target_),
        structure_(std::move(structure)),
        product_(*structure_.contraction) {
    // A vector that straddled the rows of a padded image would have to be gathered.
    if (!product_.b.constant && product_.b.access->op != ir::Op::load) {
      const Axis last = last_varying(product_.columns);
      std::erase_if(product_.columns, [&](const Axis& axis) { return ir::same(axis, last); });
      product_.batch = product_.batch + std::exchange(product_.columns, {last});
    }
    m_ = element_count(ir::extents_of(product_.rows));
    n_ = element_count(ir::extents_of(product_.columns));
    k_ = structure_.terms();
    run_ = last_varying(structure_.reduced).extent();
    lanes_ = static_cast<int>(std::clamp<uint64_t>(std::bit_ceil(static_cast<uint64_t>(n_)), 4, unit_.lanes));
    const bool is_short = sums_short_products(structure_);
    pair_ = is_short && unit_.multiplies_pairs ? 2 : 1;
    const bool is_fused = is_float(product_.a.access.type()) && unit_.fuses_multiply_add;
    step_operations_ = is_short ? 1.1 : std::max(1.0, structure_.term_operations - is_fused);
    spare_registers_ = is_fused ? 1 : 2;
    a_is_dense_ = product_.a.is_contiguous_along(last_varying(structure_.reduced));
    b_is_dense_ = product_.b.constant || product_.b.is_contiguous_along(last_varying(product_.columns));

    const bool b_is_plain = run_ == k_ && product_.b.loads == 1 && !product_.b.access->has_reduce;
    knobs_ = {{"rows", up_to({1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14}, m_)},
              {"vectors", up_to({1, 2, 3, 4, 6, 8}, ceil_div(n_, lanes_))},
              {"row_tiles", block_sizes(m_)},
              {"column_tiles", block_sizes(ceil_div(n_, lanes_))},
              {"terms", term_blocks()},
              {"unroll", up_to({1, 2, 3, 4}, std::min<int64_t>(k_, 4) / pair_)},
              {"feed", feeds()},
              {"stage_b", product_.b.constant ? std::vector{0}
                          : b_is_plain        ? std::vector{0, 1}
                                              : std::vector{1}},
              {"rows_outside", {0, 1}}};
  }

  const std::vector<Knob>& knobs() const override { return knobs_; }

  std::optional<Estimate> estimate(const Config& config) const override {
    const Tiling t(config);
    const auto d = [](auto value) { return static_cast<double>(value); };
    const int64_t width = t.vectors * lanes_;
    const int64_t block_m = t.rows * t.row_tiles;
    const int64_t block_n = width * t.column_tiles;
    const double totals = t.rows * t.vectors;
    // Where registers are plenty, LLVM loads all of a step's factors ahead of its arithmetic.
    const int factors = unit_.registers > 16 ? t.rows + t.vectors : std::min(t.rows, t.vectors);
    if (totals * structure_.accumulators + factors + spare_registers_ > unit_.registers && totals > 1)
      return std::nullopt;
    if (block_m >= m_ + t.rows || block_n >= n_ + width || t.terms % (t.unroll * pair_) != 0) return std::nullopt;
    if (walks_window(t) && (t.terms != k_ || run_ % t.unroll != 0)) return std::nullopt;
    if (t.rows_outside && (t.row_tiles == 1 || t.column_tiles == 1)) return std::nullopt;

    const double blocks = d(ceil_div(k_, t.terms));
    const double a_size = t.stage_a && pair_ == 2 ? 2 : product_.a.element_bytes;
    // Neighbouring windows overlap, so a row of tiles reads about as many rows of the image as a window is high.
    const double a_bytes = d(block_m) * (walks_window(t) ? std::sqrt(d(k_) * d(run_)) : t.terms) * a_size;
    const double b_bytes = d(block_n) * t.terms * product_.b.element_bytes;
    const double total_bytes = blocks > 1 ? 4 * d(block_m * block_n) * structure_.accumulators : 0;
    if (2 * (t.stage_a * a_bytes + t.stage_b * b_bytes) + total_bytes > most_scratch_bytes) return std::nullopt;

    // An operand that is read where it lies is converted at each use, and checked wherever there is a tail.
    const bool a_in_place = !t.stage_a && !product_.a.constant;
    const bool b_in_place = !t.stage_b && !product_.b.constant;
    const double row_blocks = d(ceil_div(m_, block_m));
    const double column_blocks = d(ceil_div(n_, block_n));
    const double tail_tiles = row_blocks * t.row_tiles - d(m_ / t.rows);
    const bool is_peeled = tail_tiles <= 3 && row_blocks * t.row_tiles <= 48 * tail_tiles;
    const double checked = ((a_in_place || b_in_place) && k_ % t.terms != 0 ? 1 : 0) +
                           (a_in_place && !is_peeled) * 2 * tail_tiles / (row_blocks * t.row_tiles) +
                           b_in_place * d(n_ % block_n != 0) / column_blocks;
    const double conversions = (a_in_place && product_.a.element_bytes < 4 ? 1.5 * t.rows : 0) +
                               (product_.b.element_bytes * pair_ < 4 ? 0.7 * t.vectors : 0);
    const CpuWork step{.arithmetic = totals * step_operations_ + conversions,
                       .loads = d(t.rows + t.vectors * (b_in_place && (!b_is_dense_ || pair_ == 2) ? lanes_ : 1)),
                       .overhead = 2.0 / t.unroll + (walks_window(t) ? 6.0 / d(run_) : 0),
                       .latency = is_float(product_.a.access.type()) ? 4.0 : 1.0};
    // The operand of the inner loop over tiles is read again and again as a whole block, and the other as one strip.
    const double strip = t.rows_outside ? a_bytes / t.row_tiles : b_bytes / t.column_tiles;
    const double reread = strip + (t.rows_outside ? b_bytes : a_bytes) + total_bytes;
    const double a_rate = cycles_per_byte(t.rows_outside ? strip : reread);
    const double b_rate = cycles_per_byte(t.rows_outside ? reread : strip);
    const double streaming = pair_ * (t.rows * a_size * a_rate + d(width) * product_.b.element_bytes * b_rate);
    const double step_cycles = std::hypot(step.cycles() * (1 + checked), 0.6 * streaming);

    const double tiles = t.row_tiles * t.column_tiles;
    const double multiplying = tiles * blocks * (step_cycles * t.terms / pair_ + 12 + (blocks > 1 ? 2 * totals : 0));
    const bool is_ragged = n_ % lanes_ != 0 && n_ < 4 * width;
    const double finishing = tiles * totals * (1.5 + structure_.epilogue_operations / 3 + (is_ragged ? 10 : 0)) *
                             (t.rows_outside || t.column_tiles == 1 ? 1 : 1.1);
    const double gathering =
        blocks * (t.stage_a * (d(block_m) * row_fill_cycles(t.terms) + a_bytes * cycles_per_byte(a_bytes + b_bytes)) +
                  t.stage_b * d(block_n) * t.terms * (b_is_dense_ ? 2.0 / lanes_ : 1.5));
    const double fetching = 0.5 * blocks *
                            (a_bytes * cycles_per_byte(d(m_) * d(run_) * a_size) +
                             b_bytes * cycles_per_byte(d(n_) * d(k_) * product_.b.element_bytes));
    const double tasks = points(product_.batch) * row_blocks * column_blocks;
    // In a network, other layers have pushed the weights out of every cache.
    const double weight_bytes = product_.b.constant * points(product_.batch) * d(n_) * d(k_) * product_.b.element_bytes;
    const double preparing =
        ((t.feed == Feed::whole ? whole_cycles() : 0) + weight_bytes * cold_cycles_per_byte) / tasks;
    return estimate_cpu_time(tasks, multiplying + finishing + gathering + fetching + preparing, target_,
                             {1, d(t.rows), d(t.vectors), d(t.row_tiles), d(t.column_tiles), d(t.terms), d(t.unroll),
                              d(t.feed), d(t.stage_b), d(t.rows_outside), blocks, a_bytes, b_bytes,
                              step_cycles / totals, gathering / multiplying, finishing / multiplying, checked});
  }

  Schedule schedule(const Config& config) const override {
    const Tiling t(config);
    const Tensor a = product_.a.access->tensor;
    const Tensor b = product_.b.access->tensor;
    Schedule s = t.feed == Feed::whole ? Structure::merged(task_, {a}) : structure_.schedule;
    if (t.feed == Feed::whole) compute_whole(s[a]);
    Stage out = s[structure_.output];
    // A product of a vector and a matrix has no rows, so their loops are lists of one or none.
    Loops mo;
    Loops mt;
    Loops mb;
    Loops mi;
    if (!product_.rows.empty()) {
      const auto [outer, block] = out.split(out.fuse(product_.rows), t.rows * t.row_tiles, Tail::pad);
      const auto [tile, row] = out.split(block, t.rows);
      std::tie(mo, mt, mb, mi) = std::tuple(Loops{outer}, Loops{block}, Loops{tile}, Loops{row});
    }
    const auto [no, nt] = out.split(out.fuse(product_.columns), t.column_tiles * t.vectors * lanes_, Tail::pad);
    const auto [nb, nr] = out.split(nt, t.vectors * lanes_);
    const auto [ni, nv] = out.split(nr, lanes_);
    Loops taps = out.reduction_loops();
    const Axis terms = walks_window(t) ? last_varying(taps) : out.fuse(std::exchange(taps, {}));
    std::erase_if(taps, [&](const Axis& tap) { return ir::same(tap, terms); });
    const auto [ko, kt] = out.split(terms, walks_window(t) ? run_ : t.terms, Tail::pad);
    const auto [ki, kr] = out.split(kt, t.unroll * pair_);
    const auto [ku, kv] = out.split(kr, pair_);

    // Each thread takes neighbouring tasks, and so its own part of the larger operand.
    const Loops tasks = product_.batch + (m_ >= n_ ? mo + Loops{no} : Loops{no} + mo);
    const Loops tiles = t.rows_outside ? mb + Loops{nb} : Loops{nb} + mb;
    const Loops registers = t.rows >= t.vectors ? mi + Loops{ni} : Loops{ni} + mi;
    const bool is_blocked = ko.extent() > 1;
    out.parallel(tasks)
        .reorder((is_blocked ? Loops{ko} + tiles : tiles + Loops{ko}) + taps + Loops{ki, ku} + registers +
                 Loops{kv, nv})
        .unroll(Loops{ku, kv} + registers)
        .vectorize(nv);

    const Axis level = is_blocked ? ko : tasks.back();
    if (product_.a.constant) out.cache_read(a, used_by(product_.a, product_.batch) + mo + Loops{ko} + mt + Loops{kt});
    if (product_.b.constant) out.cache_read(b, product_.batch + Loops{no, ko, nb} + taps + Loops{ki, ku, ni, nv, kv});
    if (t.stage_a) gather_rows(s, out.cache_read(a, level, mt + Loops{kt}), kt);
    if (t.stage_b) {
      const Tensor tile = out.cache_read(b, level, {nb, ki, ku, ni, nv, kv});
      s[tile].unroll({ni, kv}).vectorize(nv);
      unroll_short_reduction(s[tile]);
    }
    return s;
  }

 private:
  static Loops used_by(const Access& operand, Loops axes) {
    std::erase_if(axes, [&](const Axis& axis) { return !ir::uses(operand.access, axis); });
    return axes;
  }

  /// Whether the reduction keeps its own loops, as fusing them would cost divisions at each step.
  bool walks_window(const Tiling& t) const { return !t.stage_a && !product_.a.constant && run_ < k_; }

  std::vector<int> feeds() const {
    const Access& a = product_.a;
    if (a.constant) return {static_cast<int>(Feed::in_place)};
    std::vector<int> feeds{static_cast<int>(Feed::gathered)};
    // Narrow values are best converted once, as they are gathered.
    if (a.element_bytes < 4 || a.loads > 1 || a.access->has_reduce || (run_ < k_ && !product_.b.constant)) return feeds;
    if (run_ == k_ || a.access->op == ir::Op::load) feeds.insert(feeds.begin(), static_cast<int>(Feed::in_place));
    const bool is_own_stage = a.access->op == ir::Op::inlined && !task_.is(Trait::shared, a.access->tensor);
    if (run_ < k_ && is_own_stage && a.access->tensor.rank() > 0) feeds.push_back(static_cast<int>(Feed::whole));
    return feeds;
  }

  double whole_cycles() const {
    constexpr double launch_cycles = 3000;
    const Shape& shape = product_.a.access->tensor.shape();
    const auto elements = static_cast<double>(element_count(shape));
    return launch_cycles + elements / static_cast<double>(shape.back()) * row_fill_cycles(shape.back()) +
           8 * elements * cycles_per_byte(8 * elements);
  }

  void compute_whole(Stage stage) const {
    const Loops loops = stage.loops();
    const int64_t run = loops.back().extent();
    stage.parallel({loops.begin(), loops.end() - std::min<size_t>(loops.size(), 2)});
    stage.vectorize(loops.back(), run <= widest_vector ? 0 : fill_lanes(run));
  }

  /// All of the terms, and the parts of them that keep the runs of the last reduction axis whole or cut them evenly.
  std::vector<int> term_blocks() const {
    std::vector<int> blocks;
    for (int64_t size = 128; size < std::min(k_, longest_block); size += 4) {
      if (k_ % size == 0 && (size % run_ == 0 || (run_ % size == 0 && size % 64 == 0)))
        blocks.push_back(static_cast<int>(size));
    }
    if (k_ <= longest_block || blocks.empty()) {
      blocks.push_back(static_cast<int>(k_ <= longest_block ? round_up(k_, pair_) : longest_block / 8));
    }
    return blocks;
  }

  int fill_lanes(int64_t run) const {
    const auto whole = static_cast<int>(std::min<int64_t>(run & -run, widest_vector));
    return run <= widest_vector ? static_cast<int>(run) : whole >= 4 ? whole : unit_.lanes;
  }

  double row_fill_cycles(int64_t terms) const {
    const int64_t run = std::min(run_, terms);
    const int lanes = std::min(fill_lanes(run), unit_.lanes);
    const double vectors = static_cast<double>(terms) / lanes;
    const double loads = product_.a.loads * (a_is_dense_ ? 1 : lanes);
    const CpuWork copy{.arithmetic = 0.7 * product_.a.operations, .loads = loads, .stores = 1.3, .overhead = 1 + loads};
    const int64_t long_runs = run > widest_vector ? terms / run : 0;
    return 10 + 6.0 * static_cast<double>(long_runs) + vectors * copy.cycles();
  }

  static void unroll_short_reduction(Stage stage) {
    constexpr double most_terms = 64;
    const Loops terms = stage.reduction_loops();
    if (!terms.empty() && points(terms) <= most_terms) stage.unroll(terms);
  }

  /// Run by run, so that an image's coordinates and padding are worked out once for all of a pixel's channels.
  void gather_rows(Schedule& s, const Tensor& tile, const Axis& terms) const {
    constexpr int64_t most_unrolled_runs = 64;
    constexpr int64_t page_bytes = 4096;
    Stage fill = s[tile];
    unroll_short_reduction(fill);
    Axis run = terms;
    if (run_ < terms.extent()) {
      const auto [runs, within] = fill.split(terms, run_);
      if (run_ <= widest_vector && runs.extent() <= most_unrolled_runs && !product_.a.access->has_reduce)
        fill.unroll({runs});
      run = within;
    }
    fill.vectorize(run, run.extent() <= widest_vector ? 0 : fill_lanes(run.extent()));
    // Rows that are a large power of two apart would compete for the same few lines of the cache.
    if (terms.extent() * 4 % (page_bytes / 2) == 0) fill.pad_storage(terms, widest_vector);
  }

  Task task_;
  Target target_;
  ir::VectorUnit unit_;
  Structure structure_;
  Contraction product_;
  int64_t m_;
  int64_t n_;
  int64_t k_;
  int64_t run_;  // the extent of the last reduction axis
  int lanes_;
  int pair_;  // terms that one instruction takes
  double step_operations_;
  int spare_registers_;
  bool a_is_dense_;  // whether a vector of it is one load
  bool b_is_dense_;
  std::vector<Knob> knobs_;
};

}  // namespace

std::unique_ptr<Space> make_cpu_contraction_space(const Task& task, const Target& target, Structure structure) {
  return std::make_unique<ContractionSpace>(task, target, std::move(structure));
}

}  // namespace weft::autoscheduler
