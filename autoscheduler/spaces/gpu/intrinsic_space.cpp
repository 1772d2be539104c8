// Contractions of f16 or 8-bit integers on the target's instructions. A team of threads runs one instruction: a wave
// for a matrix product, and a single thread for a dot product.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "autoscheduler/partition/structure.h"
#include "autoscheduler/spaces/cost.h"
#include "dsl/simplify.h"
#include "schedules/lower/intrinsics.h"

namespace weft::autoscheduler {
namespace {

constexpr int widest_load = 16;  // bytes
// Fitted, with the constants of cost.cpp.
constexpr double matrix_instructions = 6.3;  // that could issue in the time of one matrix instruction
constexpr double gather_instructions = 8.5;  // for the coordinates and the guard of one load
constexpr double awkward_instructions = 4.7;
constexpr double scalar_instructions = 3;
constexpr double computed_weight = 2.5;  // of the instructions of an operand that is computed, or of the epilogue
constexpr double epilogue_weight = 1.7;
constexpr double staged_wait = 1.3;  // Waits are shares of that for a tile.
constexpr double prefetched_wait = 0.5;
constexpr double direct_wait = 0.31;
constexpr double fill_wait = 0.18;
constexpr double loads_in_flight = 7.4;
constexpr double local_cycles = 0.85;   // for each 128 bytes that a wave reads or writes
constexpr double packed_cycles = 0.31;  // the same for packed weights
constexpr double row_cycles = 0.48;     // for each row that a load touches
constexpr double store_cycles = 1.1;
constexpr double combining_cycles = 2.6;
constexpr double traffic_weight = 1.1;
constexpr double operand_registers = 1.2;  // shares of what a step loads
constexpr double total_registers = 0.98;
constexpr double group_stall = 0.031;  // for each 256 threads that start, wait and end together
constexpr double tile_instructions = 10;
constexpr double shared_line_share = 0.42;  // more traffic, where teams each load the same operand

struct Tiling {
  explicit Tiling(const Config& c)
      : rows(c[0]),
        columns(c[1]),
        teams_m(c[2]),
        teams_n(c[3]),
        slices(c[4]),
        steps(c[5]),
        step_bytes(c[6]),
        stage_a(c[7] != 0),
        stage_b(c[8] != 0),
        prefetch(c[9]),
        fill_lanes(c[10]) {}

  int rows;  // of one thread
  int columns;
  int teams_m;
  int teams_n;
  int slices;      // teams that share K
  int steps;       // that a team takes through one K tile
  int step_bytes;  // of each row and column, that one thread loads for a step
  bool stage_a;
  bool stage_b;
  int prefetch;
  int fill_lanes;  // of A's tile

  // Partial results go through local memory, whose widest access is four of them.
  int lanes() const { return std::min(columns & -columns, slices > 1 ? 4 : 8); }
};

// What bringing one operand to a thread costs, for one K tile.
struct Supply {
  double instructions = 0;
  double cycles = 0;  // of one wave, in the unit that loads
  double registers = 0;
  double loads = 0;  // from global memory
};

class IntrinsicSpace : public Space {
 public:
  IntrinsicSpace(const Task& task, Target target, Structure structure, Intrinsic intrinsic)
      : target_(std::move(target)),
        structure_(std::move(structure)),
        product_(*structure_.contraction),
        intrinsic_(intrinsic),
        team_m_(is_matrix() ? ir::wave_rows : 1),
        team_n_(is_matrix() ? ir::wave_columns : 1),
        size_(product_.a.element_bytes),
        flops_(task.flops),
        bytes_(task.bytes),
        m_(element_count(ir::extents_of(product_.rows))),
        n_(element_count(ir::extents_of(product_.columns))),
        k_(structure_.terms()),
        batch_(element_count(ir::extents_of(product_.batch))),
        a_run_(run_of(product_.a)),
        b_run_(run_of(product_.b)) {
    using Values = std::vector<int>;
    const int64_t rows = ceil_div(m_, team_m_);
    const int64_t columns = ceil_div(n_, team_n_);
    const Values bytes = is_matrix() ? Values{8, 16} : Values{4, 8, 16};
    const int64_t steps = ceil_div(k_ * size_, bytes[0] * team_n_);
    const Values staging = target_.fast_local_memory ? Values{0, 1} : Values{0};
    knobs_ = {
        {"rows", up_to(is_matrix() ? Values{2, 4, 6, 8, 14} : Values{1, 2, 4, 7, 8}, rows)},
        {"columns", up_to({2, 4, 6, 8, 12, 16, 24}, columns)},
        {"teams_m", up_to(is_matrix() ? Values{1, 2, 4, 7, 8} : Values{1, 2, 4, 8, 16, 32}, ceil_div(rows, 2))},
        {"teams_n", up_to(is_matrix() ? Values{1, 2, 3, 4, 8} : Values{1, 2, 4, 8, 16, 32}, ceil_div(columns, 2))},
        {"slices", up_to({1, 2, 3, 4, 6, 8, 9, 12, 16}, steps)},
        {"steps", up_to({1, 2, 3, 4, 5, 6, 9}, steps)},
        {"step_bytes", bytes},
        {"stage_a", staging},
        {"stage_b", staging},
        {"prefetch", target_.fast_local_memory ? Values{0, 1, 2} : Values{0}},
        {"fill_lanes", product_.a.loads > 1 || a_run_ * size_ < 4 ? Values{4, 8} : Values{a_run_}}};
  }

  const std::vector<Knob>& knobs() const override { return knobs_; }

  std::optional<Estimate> estimate(const Config& config) const override {
    const Tiling t(config);
    const int threads = t.teams_m * t.teams_n * t.slices * team_m_ * team_n_;
    const int64_t tile_m = t.rows * t.teams_m * team_m_;
    const int64_t tile_n = t.columns * t.teams_n * team_n_;
    const int64_t tile_k = t.steps * t.slices * step_terms(t);
    const auto tiles = static_cast<double>(ceil_div(k_, tile_k));
    const bool wasteful = tile_m >= 2 * round_up(m_, 2 * team_m_) || tile_n >= 2 * round_up(n_, 2 * team_n_) ||
                          tile_k >= 2 * round_up(k_, step_terms(t));
    const bool stages = t.stage_a || t.stage_b;
    if (threads > std::min(target_.max_threads, 512) || wasteful || t.prefetch >= (stages ? tiles : 1))
      return std::nullopt;
    // A cache holds what an inner reduction gives, which the instruction cannot.
    if (product_.a.access->has_reduce && !t.stage_a) return std::nullopt;
    if (t.fill_lanes > step_terms(t) || (!t.stage_a && t.fill_lanes != knobs_.back().values[0])) return std::nullopt;

    const double a_reads = t.rows * t.steps;
    const double b_reads = t.columns * t.steps / (is_matrix() ? 2.0 : 1);
    const Supply a = supply(t, product_.a, a_run_, t.stage_a, a_reads, tile_m * tile_k, t.fill_lanes, threads);
    const Supply b = supply(t, product_.b, b_run_, t.stage_b, b_reads, tile_n * tile_k, b_lanes(t), threads);
    const double outputs = t.rows * t.columns;
    const double products = outputs * t.steps * t.step_bytes / (is_matrix() ? 32 : 4);
    const double zero_points = structure_.term_operations > 2 ? outputs + (a_reads + b_reads) * t.step_bytes / 8 : 0;
    const double per_tile = products + zero_points + a.instructions + b.instructions + tile_instructions;
    const double waves = std::ceil(static_cast<double>(threads) / target_.wave_size);
    const double owned = std::ceil(outputs / t.lanes() / t.slices);
    const double combining = t.slices == 1 ? 0 : outputs / t.lanes() + owned * t.slices * (t.lanes() + 1);
    const double finishing =
        combining + owned * (t.lanes() * (epilogue_weight * structure_.epilogue_operations + 1) + 12) + 40;

    Work work{.groups = static_cast<double>(batch_ * ceil_div(m_, tile_m) * ceil_div(n_, tile_n)),
              .threads = static_cast<double>(threads)};
    work.registers = total_registers * outputs + a.registers + b.registers + 20;
    work.local_bytes = std::max(static_cast<double>((t.stage_a * (tile_m + 1) + t.stage_b * tile_n) * tile_k * size_),
                                combining_bytes(t.slices, 4.0 * static_cast<double>(tile_m * tile_n)));
    work.arithmetic = tiles * products * (is_matrix() ? matrix_instructions : 1);
    work.instructions = work.arithmetic + tiles * (per_tile - products) + finishing;
    const double direct_loads = !t.stage_a * a.loads + !t.stage_b * b.loads;
    work.tile_waits = (tiles - 1) * (t.prefetch > 0 ? prefetched_wait : stages * staged_wait) +
                      tiles * t.stage_a * a.loads / loads_in_flight * fill_wait +
                      tiles * (direct_loads > 0 ? std::max(direct_loads / loads_in_flight, 1.0) : 0) * direct_wait;
    const double stores = owned * std::max<double>(team_m_, 4) * store_cycles;
    work.request_cycles =
        waves * (tiles * (a.cycles + b.cycles) + stores + (t.slices > 1 ? combining_cycles * outputs : 0));
    work.barriers = (stages ? 2 * tiles : 0) + (t.slices > 1 ? 2 : 0);
    work.code_size = per_tile * std::max(t.prefetch, 1) + t.prefetch * (a.instructions + b.instructions) + finishing;
    work.global_bytes =
        traffic_weight *
        (tiles * static_cast<double>(tile_k * size_) *
             (static_cast<double>(tile_m) * std::min(product_.a.loads, 3.0) *
                  (1 + !t.stage_a * shared_line_share * (t.teams_n > 1)) +
              static_cast<double>(tile_n) * (1 + !t.stage_b * shared_line_share * (t.teams_m > 1))) +
         static_cast<double>(tile_m * std::max<int64_t>(tile_n * size_of(structure_.output.type()), 32)));
    work.useful_operations = static_cast<double>(flops_);
    work.least_bytes = static_cast<double>(bytes_);
    work.stall = group_stall * threads / 256 * (work.groups > target_.compute_units);
    const auto d = [](auto value) { return static_cast<double>(value); };
    return estimate_time(
        work, target_,
        {4, d(t.rows), d(t.columns), d(t.teams_m), d(t.teams_n), d(t.slices), d(t.steps), d(t.stage_a), d(t.stage_b),
         d(t.prefetch), tiles, d(tile_m), d(tile_n), d(tile_k), product_.a.loads, d(t.step_bytes + t.fill_lanes / 8)});
  }

  Schedule schedule(const Config& config) const override {
    const Tiling t(config);
    Schedule s = structure_.schedule;
    Stage out = s[structure_.output];
    const auto [mo, mt] = out.split(out.fuse(product_.rows), t.rows * t.teams_m * team_m_, Tail::pad);
    const auto [no, nt] = out.split(out.fuse(product_.columns), t.columns * t.teams_n * team_n_, Tail::pad);
    const auto [ko, kt] = out.split(out.fuse(structure_.reduced), t.steps * t.slices * step_terms(t), Tail::pad);
    const auto [kc, kv] = out.split(kt, step_terms(t));
    const auto [ki, ks] = out.split(kc, t.slices);
    const auto [team_m, mr] = out.split(mt, t.rows * team_m_);
    const auto [mi, tm] = out.split(mr, team_m_);
    const auto [team_n, nr] = out.split(nt, t.columns * team_n_);
    const auto [ni, nl] = out.split(nr, t.lanes() * team_n_);
    const auto [tn, nv] = out.split(nl, t.lanes());
    // A reduction that one team does alone needs no trip through local memory.
    const Loops slices = t.slices > 1 ? Loops{ks} : Loops{};
    out.bind_groups(product_.batch + Loops{mo, no}).bind_threads(slices + Loops{team_m, team_n, tm, tn});
    out.reorder((t.slices > 1 ? Loops{} : Loops{ks}) + Loops{ko, ki, kv, mi, ni, nv})
        .unroll({ki, kv, mi, ni})
        .vectorize(nv)
        .tensorize(ki, intrinsic_);

    // Each step's terms lie together, and neighbouring threads' steps side by side.
    const Loops a_order{kc, mt, kv};
    const Loops b_order = is_matrix() ? Loops{kc, nt, kv} : Loops{kc, ni, nv, team_n, tn, kv};
    Tensor a = product_.a.access->tensor;
    Tensor b = product_.b.access->tensor;
    if (product_.a.constant) a = out.cache_read(a, product_.batch + Loops{mo, ko} + a_order);
    if (product_.b.constant) b = out.cache_read(b, product_.batch + Loops{no, ko} + b_order);
    if (t.stage_a) {
      Stage tile = s[out.cache_read(a, ko, product_.a.constant ? a_order : Loops{mt, kc, kv})];
      // A row of padding puts the steps that neighbouring threads fill in different banks.
      tile.store_in(Memory::local).transform_layout(a_order).pad_storage(mt, 1).vectorize(kv, t.fill_lanes);
      tile.prefetch(t.prefetch);
      const Loops terms = tile.reduction_loops();
      if (!terms.empty() && element_count(ir::extents_of(terms)) <= 64) tile.unroll(terms);
    }
    if (t.stage_b)
      s[out.cache_read(b, ko, b_order)].store_in(Memory::local).vectorize(kv, b_lanes(t)).prefetch(t.prefetch);
    return s;
  }

 private:
  bool is_matrix() const { return intrinsic_ == Intrinsic::matrix; }
  int step_terms(const Tiling& t) const { return t.step_bytes * team_n_ / size_; }
  int b_lanes(const Tiling& t) const { return std::min(widest_load / size_, step_terms(t)); }

  // How many consecutive terms one load can bring.
  int run_of(const Access& operand) const {
    const Axis& last = last_varying(structure_.reduced);
    if (!operand.constant && !operand.is_contiguous_along(last)) return 1;
    return static_cast<int>(std::gcd(operand.constant ? 0 : last.extent(), widest_load / size_));
  }

  // `reads` steps reach the thread's registers. If staged, it first fills its share of the tile's `elements`.
  Supply supply(const Tiling& t, const Access& operand, int run, bool staged, double reads, int64_t elements,
                int fill_lanes, int threads) const {
    const int lanes = staged ? fill_lanes : t.step_bytes / size_;
    const double fetched = staged ? std::ceil(static_cast<double>(elements) / lanes / threads) : reads;
    const bool dense = run >= lanes;
    const bool gathered = !operand.constant && operand.access->op == ir::Op::inlined;
    const double words = lanes * size_ / 4.0;
    const double read_lines = is_matrix() ? std::max(t.step_bytes / 4.0, 3.0) : t.step_bytes / 8.0;
    Supply supply{.loads = fetched * operand.loads * (dense ? 1 : lanes)};
    // The steps of one row share their coordinates while they stay in one run of the last term.
    const double runs = static_cast<double>(t.steps * t.slices * step_terms(t)) /
                        static_cast<double>(last_varying(structure_.reduced).extent());
    const double places =
        staged || !dense ? supply.loads : supply.loads * std::clamp(runs / t.steps, 1.0 / t.steps, 1.0);
    const int per_read = 1 + is_matrix() * t.step_bytes / 8;
    supply.instructions =
        supply.loads * (1 + !dense * scalar_instructions) + gathered * places * gather_instructions + reads * per_read;
    // Where a tile straddles the runs of the last term, or a thread's place in it moves, each load needs divisions.
    const int64_t tile_k = t.steps * t.slices * step_terms(t);
    const bool straddles = last_varying(structure_.reduced).extent() % (staged ? tile_k : step_terms(t)) != 0;
    if (gathered && k_ > tile_k) supply.instructions += supply.loads * awkward_instructions * straddles;
    if (staged && !operand.constant && threads % (tile_k / lanes) != 0) supply.registers += fetched;
    if (operand.loads > 1)
      supply.instructions += computed_weight * fetched * lanes * (operand.operations / 2 + operand.loads);
    const double load_cycles =
        operand.constant ? words * packed_cycles : row_cycles * (staged && dense ? std::max(words, 4.0) : team_m_);
    supply.cycles = supply.loads * load_cycles + staged * (fetched * words + reads * read_lines) * local_cycles;
    supply.registers += operand_registers * std::min(reads * t.step_bytes / 4,
                                                     reads / t.steps * t.step_bytes / 4 * (staged ? 0.7 : 2)) +
                        (staged ? fetched * (words * std::max<double>(t.prefetch, 0.5) + gathered) : 0);
    return supply;
  }

  Target target_;
  Structure structure_;
  Contraction product_;
  Intrinsic intrinsic_;
  int team_m_;  // the threads of a team, along the rows and the columns
  int team_n_;
  int size_;  // of an operand's element
  int64_t flops_;
  int64_t bytes_;
  int64_t m_;
  int64_t n_;
  int64_t k_;
  int64_t batch_;
  int a_run_;
  int b_run_;
  std::vector<Knob> knobs_;
};

// Whether the term is what the instructions multiply, once the operands are staged.
bool is_plain_product(const Structure& structure) {
  const Contraction& product = *structure.contraction;
  if (!structure.summand.defined() || structure.accesses.size() != 2 || product.b.access->has_reduce) return false;
  const Expr term = ir::replace(structure.summand, [&](const Expr& e) {
    const bool is_operand = ir::equal(e, product.a.access) || ir::equal(e, product.b.access);
    return is_operand ? ir::make_load(ir::make_buffer("operand", e.type(), {}), {}) : Expr();
  });
  return product.a.element_bytes == product.b.element_bytes &&
         ir::is_product_of_factors(ir::simplify(ir::widen_half(term)));
}

}  // namespace

std::unique_ptr<Space> make_intrinsic_space(const Task& task, const Target& target, Structure structure) {
  const Contraction& product = *structure.contraction;
  if (product.rows.empty() || !is_plain_product(structure)) return nullptr;
  // Smaller products would be mostly padding.
  const auto size = [](const Loops& axes) { return element_count(ir::extents_of(axes)); };
  const bool fills_matrices = size(product.rows) >= 4 && size(product.columns) >= 4 && structure.terms() >= 8;
  if (fills_matrices && ir::provider_of(Intrinsic::matrix, target))
    return std::make_unique<IntrinsicSpace>(task, target, std::move(structure), Intrinsic::matrix);
  if (product.a.element_bytes == 1 && structure.terms() >= 4 && ir::provider_of(Intrinsic::dot, target))
    return std::make_unique<IntrinsicSpace>(task, target, std::move(structure), Intrinsic::dot);
  return nullptr;
}

}  // namespace weft::autoscheduler
