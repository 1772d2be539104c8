// Contractions on a CPU, as matrix products. A tile of totals stays in the vector registers while the terms stream
// past. A task is a block of such tiles, sized for the caches, for which it first gathers its operands.

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "autoscheduler/partition/fusion.h"
#include "autoscheduler/spaces/cpu/cost.h"
#include "autoscheduler/spaces/cpu/spaces.h"
#include "dsl/simplify.h"

namespace weft::autoscheduler {
namespace {

constexpr int widest_vector = 16;
constexpr int64_t longest_block = 8192;  // of terms
constexpr double most_padding = 1.15;
constexpr double most_scratch_bytes = 2 << 20;

const Cost cold_cycles_per_byte{"cpu_contraction.cold_cycles_per_byte", 0.12};
const Cost single_pass_weight{"cpu_contraction.single_pass_weight", 1.5};
const Cost row_conversion{"cpu_contraction.row_conversion", 1.5};  // instructions that widen one narrow operand
const Cost column_conversion{"cpu_contraction.column_conversion", 0.7};
const Cost loop_instructions{"cpu_contraction.loop_instructions", 2};
const Cost window_instructions{"cpu_contraction.window_instructions", 6};  // to move to the next run of a window
const Cost streaming_share{"cpu_contraction.streaming_share", 0.6};
const Cost tile_cycles{"cpu_contraction.tile_cycles", 12};     // to start a tile of totals
const Cost store_cycles{"cpu_contraction.store_cycles", 1.5};  // for each vector of them
const Cost ragged_cycles{"cpu_contraction.ragged_cycles", 10};
const Cost epilogue_rate{"cpu_contraction.epilogue_rate", 3};              // operations in a cycle
const Cost strided_weight{"cpu_contraction.strided_weight", 1.1};          // of stores that go down the columns
const Cost dense_copy_cycles{"cpu_contraction.dense_copy_cycles", 2};      // for each vector of B that is staged,
const Cost scalar_copy_cycles{"cpu_contraction.scalar_copy_cycles", 1.5};  // or for each element
const Cost fetching_share{"cpu_contraction.fetching_share", 0.5};
const Cost extra_kernel_cycles{"cpu_contraction.extra_kernel_cycles", 3000};
const Cost idle_tasks{"cpu_contraction.idle_tasks", 0.8};  // as threads run at unequal speeds, and wait for the last

/// How the operand that does not depend on the columns reaches the registers.
enum class Feed : std::uint8_t {
  in_place,  // read where it lies
  gathered,  // each task copies its rows, with all of their terms side by side
  whole,     // computed once by a kernel of its own, as a padded image is, and then read in place
};

struct Tiling {
  int rows;  // of a register tile
  int vectors;
  int row_tiles;  // of a task
  int column_tiles;
  int terms;  // in a block, after which the totals go back to memory
  int unroll;
  int feed;
  int stage_b;
  int rows_outside;  // whether a task finishes each row of tiles before the next

  bool feeds(Feed way) const { return feed == static_cast<int>(way); }
  bool stages_a() const { return feeds(Feed::gathered); }
  double totals() const { return rows * vectors; }
};

/// What one task takes on.
struct Share {
  int64_t width = 1;  // of a register tile
  int64_t m = 1;
  int64_t n = 1;
  double tasks = 1;    // for each of the batch
  double tiles = 1;    // that a task works on
  double blocks = 1;   // of terms
  double a_size = 4;   // of an element, where the tiles read it
  double a_bytes = 0;  // of one block
  double b_bytes = 0;
  double total_bytes = 0;
};

/// Rows or columns, as blocks of register tiles.
struct Blocks {
  Axis block;
  Axis tile;
  Axis point;
  Loops within_block;
  Loops all_tiles;  // only for a task with lengths
};

/// How many parts of `size` cover `extent`. A length that varies leaves half of its last part unused, on average.
double parts(int64_t extent, int64_t size, bool is_static) {
  if (is_static) return real(ceil_div(extent, size));
  return std::max(1.0, (real(extent) + real(size - 1) / 2) / real(size));
}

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

class ContractionSpace : public KnobSpace<Tiling> {
 public:
  explicit ContractionSpace(const Subject& subject)
      : KnobSpace(subject), unit_(target_), product_(*structure_.contraction) {
    // A vector that straddled the rows of a padded image would have to be gathered.
    if (!product_.b.constant && product_.b.access->op != ir::Op::load) {
      const Axis last = last_varying(product_.columns);
      std::erase_if(product_.columns, [&](const Axis& axis) { return ir::same(axis, last); });
      product_.batch = product_.batch + std::exchange(product_.columns, {last});
    }
    m_ = task_.typical(product_.rows);
    n_ = task_.typical(product_.columns);
    k_ = task_.typical(structure_.reduced);
    batch_ = task_.typical(product_.batch);
    has_static_rows_ = is_static(product_.rows);
    has_static_columns_ = is_static(product_.columns);
    has_static_terms_ = is_static(structure_.reduced);
    run_ = has_static_terms_ ? last_varying(structure_.reduced).extent() : k_;
    lanes_ = static_cast<int>(std::clamp<uint64_t>(std::bit_ceil(static_cast<uint64_t>(n_)), 4, unit_.lanes));
    const bool is_short = sums_short_products(structure_);
    pair_ = is_short && unit_.multiplies_pairs ? 2 : 1;
    const bool is_fused = is_float(product_.a.access.type()) && unit_.fuses_multiply_add;
    step_operations_ = is_short ? 1.1 : std::max(1.0, structure_.term_operations - is_fused);
    spare_registers_ = is_fused ? 1 : 2;
    a_is_dense_ = product_.a.is_contiguous_along(last_varying(structure_.reduced));
    b_is_dense_ = product_.b.constant || product_.b.is_contiguous_along(last_varying(product_.columns));

    const bool b_is_plain = run_ == k_ && product_.b.loads == 1 && !product_.b.access->has_reduce;
    offer("rows", &Tiling::rows, up_to({1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14}, m_));
    offer("vectors", &Tiling::vectors, widths());
    offer("row_tiles", &Tiling::row_tiles, block_sizes(m_));
    offer("column_tiles", &Tiling::column_tiles, block_sizes(ceil_div(n_, lanes_)));
    offer("terms", &Tiling::terms, term_blocks());
    offer("unroll", &Tiling::unroll, up_to({1, 2, 3, 4}, std::min<int64_t>(k_, 4) / pair_));
    offer("feed", &Tiling::feed, feeds());
    offer("stage_b", &Tiling::stage_b,
          product_.b.constant ? std::vector{0}
          : b_is_plain        ? std::vector{0, 1}
                              : std::vector{1});
    offer("rows_outside", &Tiling::rows_outside, {0, 1});
  }

 private:
  std::optional<Estimate> estimate_tiling(const Tiling& t) const override {
    const Share share = share_of(t);
    if (!makes_sense(t, share)) return std::nullopt;
    const double checked = checked_share(t, share);
    const double step = step_cycles(t, share, checked);
    const double multiplying = share.tiles * share.blocks *
                               (step * t.terms / pair_ + costs_[tile_cycles] + (share.blocks > 1 ? 2 * t.totals() : 0));
    const double finishing = finishing_cycles(t, share);
    const double gathering = gathering_cycles(t, share);
    const double fetching = costs_[fetching_share] * share.blocks *
                            (share.a_bytes * cycles_per_byte(real(m_) * real(run_) * share.a_size, costs_) +
                             share.b_bytes * cycles_per_byte(real(n_) * real(k_) * product_.b.element_bytes, costs_));
    const double tasks = real(batch_) * share.tasks;
    // In a network, other layers have pushed the weights out of every cache.
    const double weight_bytes = product_.b.constant ? real(batch_ * n_ * k_) * product_.b.element_bytes : 0;
    // They are fetched ahead only between passes over a strip, so rows that vary should not take one tile at a time.
    const double waiting = !has_static_rows_ && t.row_tiles == 1 ? costs_[single_pass_weight] : 1;
    const double preparing =
        ((t.feeds(Feed::whole) ? whole_cycles() : 0) + waiting * weight_bytes * costs_[cold_cycles_per_byte]) / tasks;
    const CpuDetails details{.space = CpuSpace::contraction,
                             .rows = t.rows,
                             .vectors = t.vectors,
                             .row_tiles = t.row_tiles,
                             .column_tiles = t.column_tiles,
                             .terms = t.terms,
                             .unroll = t.unroll,
                             .feed = t.feed,
                             .stage_b = t.stage_b,
                             .order = t.rows_outside,
                             .blocks = share.blocks,
                             .a_bytes = share.a_bytes,
                             .b_bytes = share.b_bytes,
                             .step_cycles = step / t.totals(),
                             .gathering_share = gathering / multiplying,
                             .finishing_share = finishing / multiplying,
                             .checked_share = checked};
    const double cycles = multiplying + finishing + gathering + fetching + preparing;
    return estimate_cpu_time(tasks, cycles * (tasks > 1 ? 1 + costs_[idle_tasks] / tasks : 1), details, target_,
                             costs_);
  }

  Share share_of(const Tiling& t) const {
    Share share{.width = t.vectors * lanes_, .m = t.rows * t.row_tiles};
    share.n = share.width * t.column_tiles;
    const double row_blocks = parts(m_, share.m, has_static_rows_),
                 column_blocks = parts(n_, share.n, has_static_columns_);
    share.tasks = row_blocks * column_blocks;
    share.tiles = (has_static_rows_ ? t.row_tiles : parts(m_, t.rows, false) / row_blocks) *
                  (has_static_columns_ ? t.column_tiles : parts(n_, share.width, false) / column_blocks);
    share.blocks = runs_to_length(t) ? 1 : parts(k_, t.terms, has_static_terms_);
    share.a_size = t.stages_a() && pair_ == 2 ? 2 : product_.a.element_bytes;
    // Neighbouring windows overlap, so a row of tiles reads about as many rows of the image as a window is high.
    share.a_bytes = real(share.m) * (walks_window(t) ? std::sqrt(real(k_) * real(run_)) : t.terms) * share.a_size;
    share.b_bytes = real(share.n) * t.terms * product_.b.element_bytes;
    if (share.blocks > 1) share.total_bytes = 4 * real(share.m * share.n) * structure_.accumulators;
    return share;
  }

  bool makes_sense(const Tiling& t, const Share& share) const {
    // Where registers are plenty, LLVM loads all of a step's factors ahead of its arithmetic.
    const int factors = unit_.registers > 16 ? t.rows + t.vectors : std::min(t.rows, t.vectors);
    if (t.totals() * structure_.accumulators + factors + spare_registers_ > unit_.registers && t.totals() > 1)
      return false;
    if (share.m >= m_ + t.rows || share.n >= n_ + share.width || t.terms % (t.unroll * pair_) != 0) return false;
    if (walks_window(t) && (t.terms != k_ || run_ % t.unroll != 0)) return false;
    if (runs_to_length(t) && (t.unroll > 1 || t.stages_a() || t.stage_b)) return false;
    if (t.rows_outside && (t.row_tiles == 1 || t.column_tiles == 1)) return false;
    const double staged_bytes = (t.stages_a() ? share.a_bytes : 0) + (t.stage_b ? share.b_bytes : 0);
    return 2 * staged_bytes + share.total_bytes <= most_scratch_bytes;
  }

  bool reads_a_in_place(const Tiling& t) const { return !t.stages_a() && !product_.a.constant; }
  bool reads_b_in_place(const Tiling& t) const { return !t.stage_b && !product_.b.constant; }

  // What checks add to a step: an operand that is read where it lies is checked wherever there is a tail.
  double checked_share(const Tiling& t, const Share& share) const {
    const double row_tiles = has_static_rows_ ? real(ceil_div(m_, share.m)) * t.row_tiles : parts(m_, t.rows, false);
    const double tail_tiles = has_static_rows_ ? row_tiles - real(m_ / t.rows) : 1 - 1.0 / t.rows;
    const bool is_peeled = has_static_rows_ && tail_tiles <= 3 && row_tiles <= 48 * tail_tiles;
    double checked =
        (reads_a_in_place(t) || reads_b_in_place(t)) && (has_static_terms_ ? k_ % t.terms != 0 : !runs_to_length(t))
            ? 1
            : 0;
    if (reads_a_in_place(t) && !is_peeled) checked += 2 * tail_tiles / row_tiles;
    if (reads_b_in_place(t) && n_ % share.n != 0) checked += 1 / real(ceil_div(n_, share.n));
    return checked;
  }

  // For one term, or one pair, of a register tile.
  double step_cycles(const Tiling& t, const Share& share, double checked) const {
    const double conversions =
        (reads_a_in_place(t) && product_.a.element_bytes < 4 ? costs_[row_conversion] * t.rows : 0) +
        (product_.b.element_bytes * pair_ < 4 ? costs_[column_conversion] * t.vectors : 0);
    const bool gathers_b = reads_b_in_place(t) && (!b_is_dense_ || pair_ == 2);
    const CpuWork step{.arithmetic = t.totals() * step_operations_ + conversions,
                       .loads = real(t.rows + t.vectors * (gathers_b ? lanes_ : 1)),
                       .overhead = costs_[loop_instructions] / t.unroll +
                                   (walks_window(t) ? costs_[window_instructions] / real(run_) : 0),
                       .latency = is_float(product_.a.access.type()) ? 4.0 : 1.0};
    // The operand of the inner loop over tiles is read again and again as a whole block, and the other as one strip.
    const double strip = t.rows_outside ? share.a_bytes / t.row_tiles : share.b_bytes / t.column_tiles;
    const double reread = strip + (t.rows_outside ? share.b_bytes : share.a_bytes) + share.total_bytes;
    const double a_rate = cycles_per_byte(t.rows_outside ? strip : reread, costs_);
    const double b_rate = cycles_per_byte(t.rows_outside ? reread : strip, costs_);
    const double streaming =
        pair_ * (t.rows * share.a_size * a_rate + real(share.width) * product_.b.element_bytes * b_rate);
    return std::hypot(step.cycles(costs_) * (1 + checked), costs_[streaming_share] * streaming);
  }

  double finishing_cycles(const Tiling& t, const Share& share) const {
    const bool is_ragged = n_ % lanes_ != 0 && n_ < 4 * share.width;
    const double each = costs_[store_cycles] + structure_.epilogue_operations / costs_[epilogue_rate] +
                        (is_ragged ? costs_[ragged_cycles] : 0);
    return share.tiles * t.totals() * each * (t.rows_outside || t.column_tiles == 1 ? 1 : costs_[strided_weight]);
  }

  double gathering_cycles(const Tiling& t, const Share& share) const {
    double cycles = 0;
    if (t.stages_a())
      cycles += real(share.m) * row_fill_cycles(t.terms) +
                share.a_bytes * cycles_per_byte(share.a_bytes + share.b_bytes, costs_);
    if (t.stage_b)
      cycles +=
          real(share.n) * t.terms * (b_is_dense_ ? costs_[dense_copy_cycles] / lanes_ : costs_[scalar_copy_cycles]);
    return share.blocks * cycles;
  }

  Schedule schedule_tiling(const Tiling& t) const override {
    const Tensor a = product_.a.access->tensor;
    const Tensor b = product_.b.access->tensor;
    Schedule s = t.feeds(Feed::whole) ? Structure::merged(task_, {a}) : structure_.schedule;
    if (t.feeds(Feed::whole)) compute_whole(s[a]);
    Stage out = s[structure_.output];
    // A product of a vector and a matrix has no rows, so their loops are lists of one or none.
    Loops mo;
    Loops mt;
    Loops mb;
    Loops mi;
    Loops rows;
    if (!product_.rows.empty()) {
      const Blocks cut = cut_blocks(out, rows.emplace_back(out.fuse(product_.rows)), t.rows, t.row_tiles);
      std::tie(mo, mt, mb, mi) = std::tuple(Loops{cut.block}, cut.within_block, Loops{cut.tile}, Loops{cut.point});
    }
    const Blocks columns = cut_blocks(out, out.fuse(product_.columns), t.vectors * lanes_, t.column_tiles);
    const Axis &no = columns.block, &nb = columns.tile;
    const auto [ni, nv] = out.split(columns.point, lanes_);
    Loops taps = out.reduction_loops();
    const Axis terms = walks_window(t) ? last_varying(taps) : out.fuse(std::exchange(taps, {}));
    std::erase_if(taps, [&](const Axis& tap) { return ir::same(tap, terms); });

    // Each thread takes neighbouring tasks, and so its own part of the larger operand.
    const Loops tasks = product_.batch + (m_ >= n_ ? mo + Loops{no} : Loops{no} + mo);
    const Loops tiles = t.rows_outside ? mb + Loops{nb} : Loops{nb} + mb;
    const Loops registers = t.rows >= t.vectors ? mi + Loops{ni} : Loops{ni} + mi;
    if (runs_to_length(t)) {
      out.parallel(tasks).reorder(tiles + Loops{terms} + registers + Loops{nv}).unroll(registers).vectorize(nv);
      return s;
    }
    const auto [ko, kt] = out.split(terms, walks_window(t) ? run_ : t.terms, Tail::pad);
    const auto [ki, kr] = out.split(kt, t.unroll * pair_);
    const auto [ku, kv] = out.split(kr, pair_);
    const bool is_blocked = ko.extent() > 1;
    out.parallel(tasks)
        .reorder((is_blocked ? Loops{ko} + tiles : tiles + Loops{ko}) + taps + Loops{ki, ku} + registers +
                 Loops{kv, nv})
        .unroll(Loops{ku, kv} + registers)
        .vectorize(nv);

    const Axis level = is_blocked ? ko : tasks.back();
    if (product_.a.constant) {
      const Loops order = task_.shares_packing(a) ? rows + Loops{terms} : mo + Loops{ko} + mt + Loops{kt};
      out.cache_read(a, product_.batch_of(a) + order);
    }
    if (product_.b.constant) {
      const Loops panels = task_.shares_packing(b) ? columns.all_tiles + Loops{ko} : Loops{no, ko, nb};
      const bool is_plain = task_.shares_packing(b) && pair_ == 1 && k_ % t.terms == 0;
      out.cache_read(b, product_.batch_of(b) + (is_plain ? columns.all_tiles + taps + Loops{terms, columns.point}
                                                         : panels + taps + Loops{ki, ku, ni, nv, kv}));
    }
    if (t.stages_a()) gather_rows(s, out.cache_read(a, level, mt + Loops{kt}), kt);
    if (t.stage_b) {
      const Tensor tile = out.cache_read(b, level, {nb, ki, ku, ni, nv, kv});
      s[tile].unroll({ni, kv}).vectorize(nv);
      unroll_short_reduction(s[tile]);
    }
    return s;
  }

  /// With lengths, a tile that lies past the end is skipped, as most calls do not fill the last block.
  Blocks cut_blocks(Stage out, const Axis& loop, int tile_size, int tiles) const {
    if (task_.lengths.empty()) {
      const auto [block, within] = out.split(loop, tiles * tile_size, Tail::pad);
      const auto [tile, point] = out.split(within, tile_size);
      return {block, tile, point, {within}};
    }
    const auto [all_tiles, point] = out.split(loop, tile_size, Tail::pad);
    const auto [block, tile] = out.split(all_tiles, tiles);
    return {block, tile, point, {tile, point}, {all_tiles}};
  }

  /// In vectors. Weights that bands share are packed for one width, which leaves registers for about six rows.
  std::vector<int> widths() const {
    const int64_t vectors = ceil_div(n_, lanes_);
    if (!product_.b.constant || !task_.shares_packing(product_.b.access->tensor))
      return up_to({1, 2, 3, 4, 6, 8}, vectors);
    int best = 1;
    for (int width = 2; width <= std::max(unit_.registers / 8 / structure_.accumulators, 1); ++width) {
      if (real(round_up(vectors, width)) <= most_padding * real(vectors)) best = width;
    }
    return {best};
  }

  /// Whether the reduction keeps its own loops, as fusing them would cost divisions at each step.
  bool walks_window(const Tiling& t) const { return reads_a_in_place(t) && run_ < k_; }

  /// Whether one loop takes all of a run-time number of terms. An odd block stands for that.
  bool runs_to_length(const Tiling& t) const { return !has_static_terms_ && t.terms % 2 == 1; }
  bool may_run_to_length() const { return pair_ == 1 && varying(structure_.reduced).size() == 1 && k_ < longest_block; }

  std::vector<int> feeds() const {
    const Access& a = product_.a;
    if (a.constant) return {static_cast<int>(Feed::in_place)};
    std::vector<int> feeds{static_cast<int>(Feed::gathered)};
    // Narrow values are best converted once, as they are gathered.
    if (a.element_bytes < 4 || a.loads > 1 || a.access->has_reduce || (run_ < k_ && !product_.b.constant)) return feeds;
    // With run-time strides, each step through a permuted operand would work out the address of every row.
    if (!has_static_rows_ && run_ == k_ && !a_is_dense_ && a.access->op != ir::Op::load) return feeds;
    if (run_ == k_ || a.access->op == ir::Op::load) feeds.insert(feeds.begin(), static_cast<int>(Feed::in_place));
    const bool is_own_stage = a.access->op == ir::Op::inlined && !task_.is(Trait::shared, a.access->tensor);
    if (run_ < k_ && is_own_stage && a.access->tensor.rank() > 0 && !structure_.has_new_loops())
      feeds.push_back(static_cast<int>(Feed::whole));
    return feeds;
  }

  double whole_cycles() const {
    const Shape& shape = product_.a.access->tensor.shape();
    const double elements = real(task_.typical(product_.a.access->tensor.extents()));
    return costs_[extra_kernel_cycles] + elements / static_cast<double>(shape.back()) * row_fill_cycles(shape.back()) +
           8 * elements * cycles_per_byte(8 * elements, costs_);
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
    if (!has_static_terms_) {
      blocks = up_to({4, 8, 16, 32, 64, 128}, k_);
      if (may_run_to_length()) blocks.insert(std::ranges::upper_bound(blocks, k_ | 1), static_cast<int>(k_ | 1));
      return blocks;
    }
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
    return 10 + 6.0 * static_cast<double>(long_runs) + vectors * copy.cycles(costs_);
  }

  static void unroll_short_reduction(Stage stage) {
    constexpr int64_t most_terms = 64;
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
    if (has_static_terms_ && run_ < terms.extent()) {
      const auto [runs, within] = fill.split(terms, run_);
      if (run_ <= widest_vector && runs.extent() <= most_unrolled_runs && !product_.a.access->has_reduce)
        fill.unroll({runs});
      run = within;
    }
    fill.vectorize(run, run.extent() <= widest_vector ? 0 : fill_lanes(run.extent()));
    // Rows that are a large power of two apart would compete for the same few lines of the cache.
    if (terms.extent() * 4 % (page_bytes / 2) == 0) fill.pad_storage(terms, widest_vector);
  }

  ir::VectorUnit unit_;
  Contraction product_;
  int64_t m_;
  int64_t n_;
  int64_t k_;
  int64_t batch_;
  bool has_static_rows_;
  bool has_static_columns_;
  bool has_static_terms_;
  int64_t run_;  // the extent of the last reduction axis
  int lanes_;
  int pair_;  // terms that one instruction takes
  double step_operations_;
  int spare_registers_;
  bool a_is_dense_;  // whether a vector of it is one load
  bool b_is_dense_;
};

}  // namespace

std::unique_ptr<Space> make_cpu_contraction_space(const Subject& subject) {
  return std::make_unique<ContractionSpace>(subject);
}

}  // namespace weft::autoscheduler
