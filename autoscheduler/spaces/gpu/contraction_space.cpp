// Contractions as tiled matrix products: rows M, columns N and terms K, each the fusion of some axes.

#include <algorithm>
#include <bit>
#include <cmath>

#include "autoscheduler/partition/structure.h"
#include "autoscheduler/spaces/cost.h"
#include "dsl/traverse.h"

namespace weft::autoscheduler {
namespace {

// Fitted, with the constants of cost.cpp. Waits are shares of that for a tile, and cycles are for each wave.
constexpr double plain_wait = 0.67;
constexpr double prefetched_wait = 0.37;
constexpr double batched_wait = 0.4;
constexpr double local_read_cycles = 1.8;
constexpr double global_read_cycles = 2.2;
constexpr double line_cycles = 0.34;
constexpr double combining_cycles = 0.2;
constexpr double gather_instructions = 5.4;  // for the coordinates and the guard of one load
constexpr double awkward_instructions = 7.1;
constexpr double awkward_load_instructions = 3.8;
constexpr double wandering_instructions = 55;  // for a fill whose place in its row changes from round to round
constexpr double ragged_instructions = 8.2;    // for the guard of a load from a tile that overhangs
constexpr double combining_weight = 0.45;
constexpr double traffic_weight = 0.52;
constexpr double operand_registers = 0.77;  // a share of what a step loads
constexpr double loads_in_flight = 13;
constexpr double straddling_stall = 0.04;  // where a wave's threads do not make whole rows
constexpr double narrow_stall = 0.25;      // over the threads in a row
constexpr double uneven_fill_stall = 0.038;
constexpr double unprefetched_stall = 0.2;
constexpr double untransposed_stall = 0.047;

constexpr int row_lanes = 4;

struct Tiling {
  explicit Tiling(const Config& c)
      : rows(c[0]),
        vectors(c[1]),
        threads_m(c[2]),
        threads_n(c[3]),
        slices(c[4]),
        steps(c[5]),
        stage_a(c[6] != 0),
        stage_b(c[7] != 0),
        prefetch(c[8]),
        transposes(c[6] == 2) {}

  int rows;     // of one thread
  int vectors;  // of columns, of one thread
  int threads_m;
  int threads_n;
  int slices;  // threads that share K
  int steps;   // vectors of terms that a thread takes from one K tile
  bool stage_a;
  bool stage_b;
  int prefetch;
  bool transposes;  // whether A's tile is stored by terms, so that a thread reads its rows in vectors
};

// What bringing one operand's values to a thread costs, for one K tile.
struct Supply {
  double instructions = 0;
  double load_cycles = 0;  // of one wave
  double registers = 0;
  double round_trips = 1;
};

class ContractionSpace : public Space {
 public:
  ContractionSpace(const Task& task, Target target, Structure structure)
      : target_(std::move(target)),
        structure_(std::move(structure)),
        product_(*structure_.contraction),
        flops_(task.flops),
        bytes_(task.bytes),
        m_(element_count(ir::extents_of(product_.rows))),
        n_(element_count(ir::extents_of(product_.columns))),
        k_(structure_.terms()),
        batch_(element_count(ir::extents_of(product_.batch))),
        nv_(n_ > 2 ? 4 : 2),
        kv_(k_ > 2 ? 4 : 2) {
    const Axis& last_term = last_varying(structure_.reduced);
    const Axis& last_column = last_varying(product_.columns);
    a_is_dense_ = product_.a.constant || (product_.a.is_contiguous_along(last_term) && last_term.extent() % kv_ == 0);
    b_is_dense_ =
        product_.b.constant || (product_.b.is_contiguous_along(last_column) && last_column.extent() % nv_ == 0);
    a_is_gathered_ = !product_.a.constant && product_.a.access->op == ir::Op::inlined;
    const std::vector<int> staging = target_.fast_local_memory ? std::vector{0, 1} : std::vector{0};
    knobs_ = {{"rows", up_to({1, 2, 3, 4, 5, 6, 7, 8, 14, 16}, m_)},
              {"vectors", up_to({1, 2, 3, 4}, ceil_div(n_, nv_))},
              {"threads_m", up_to({1, 2, 4, 7, 8, 14, 16, 28, 32, 64}, m_)},
              {"threads_n", up_to({1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64}, ceil_div(n_, nv_))},
              {"slices", up_to({1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64}, ceil_div(k_, kv_))},
              {"steps", up_to({1, 2, 3, 4, 6, 7, 8, 9, 12, 16}, ceil_div(k_, kv_))},
              {"stage_a", target_.fast_local_memory ? std::vector{0, 1, 2} : staging},
              {"stage_b", staging},
              {"prefetch", target_.fast_local_memory ? std::vector{0, 1, 2} : std::vector{0}}};
  }

  const std::vector<Knob>& knobs() const override { return knobs_; }

  std::optional<Estimate> estimate(const Config& config) const override {
    const Tiling t(config);
    const int threads = t.threads_m * t.threads_n * t.slices;
    const int64_t tile_m = t.rows * t.threads_m;
    const int64_t tile_n = t.vectors * t.threads_n * nv_;
    const int64_t tile_k = t.steps * t.slices * kv_;
    const auto tiles = static_cast<double>(ceil_div(k_, tile_k));
    const bool wasteful = tile_m >= 2 * m_ || tile_n >= 2 * round_up(n_, nv_) || tile_k >= 2 * round_up(k_, kv_);
    if (threads > std::min(target_.max_threads, 512) || wasteful || t.prefetch >= tiles) return std::nullopt;
    if ((t.stage_a && t.threads_n == 1) || (t.stage_b && t.threads_m == 1)) return std::nullopt;

    if (t.transposes && (t.rows % row_lanes != 0 || t.slices > 1 || !t.stage_b || m_ < row_lanes)) return std::nullopt;

    const double wave = std::min(threads, target_.wave_size);
    const double wave_n = std::min<double>(wave, t.threads_n);
    const double wave_m = std::min<double>(std::ceil(wave / wave_n), t.threads_m);
    const double wave_k = std::ceil(wave / (wave_n * wave_m));
    const double a_bytes = product_.a.element_bytes * kv_;
    const double b_bytes = product_.b.element_bytes * nv_;
    const double a_reads = t.rows * t.steps;
    const double b_reads = t.vectors * t.steps * kv_;
    const double a_fills = std::ceil(static_cast<double>(tile_m * tile_k) / kv_ / threads);
    const double b_fills = std::ceil(static_cast<double>(tile_n * tile_k) / nv_ / threads);
    const Supply a = supply(product_.a, a_is_dense_, t.stage_a, t.prefetch, a_reads, a_fills,
                            access_cycles(a_bytes, wave_m * wave_k, t.stage_a ? 1 : wave_m),
                            a_is_gathered_ ? gather_instructions : 1);
    const Supply b =
        supply(product_.b, b_is_dense_, t.stage_b, t.prefetch, b_reads, b_fills,
               access_cycles(b_bytes, wave_n * wave_k, t.stage_b ? 1 : wave_k), product_.b.constant ? 0 : 3);

    const double outputs = t.rows * t.vectors * nv_;
    const double per_tile = outputs * t.steps * kv_ * structure_.term_operations + a.instructions + b.instructions +
                            t.transposes * a_fills * (kv_ - 1) + 6;
    const double waves = std::ceil(threads / wave);
    const double owned = std::ceil(outputs / nv_ / t.slices);
    const double combining = t.slices == 1 ? 0 : outputs / nv_ + owned * std::min(t.slices, 32) * (nv_ + 1);
    const double finishing = combining_weight * combining + owned * (nv_ * (structure_.epilogue_operations + 1) + 12) +
                             (a_is_gathered_ ? 25 * a.registers / 4 / (t.prefetch + 1) : 0) + 40;
    const double staged_bytes =
        t.stage_a *
            ((tile_m * tile_k + (t.transposes ? tile_k : tile_m) * padding_of_a()) * product_.a.element_bytes + 16.0) +
        t.stage_b * tile_n * tile_k * product_.b.element_bytes;

    Work work{.groups = static_cast<double>(batch_ * ceil_div(m_, tile_m) * ceil_div(n_, tile_n)),
              .threads = static_cast<double>(threads)};
    work.registers = outputs * structure_.accumulators +
                     operand_registers * (t.rows + t.vectors * nv_) * (t.transposes ? 2 : kv_) + a.registers +
                     b.registers + 18;
    work.local_bytes = std::max(
        staged_bytes, combining_bytes(t.slices, 4.0 * structure_.accumulators * static_cast<double>(tile_m * tile_n)));
    double indexing =
        wandering_instructions * (t.stage_a * a_fills * (threads * kv_ % tile_k != 0) +
                                  t.stage_b * b_fills * (!product_.b.constant && threads * nv_ % tile_n != 0));
    const double a_loads = t.stage_a ? a_fills : a_reads;
    if (!product_.a.constant && (m_ % tile_m != 0 || k_ % tile_k != 0)) indexing += a_loads * ragged_instructions;
    if (!product_.b.constant && (n_ % tile_n != 0 || k_ % tile_k != 0))
      indexing += (t.stage_b ? b_fills : b_reads) * ragged_instructions;
    // A tile that straddles the runs of the last term needs divisions for each load.
    if (a_is_gathered_ && last_varying(structure_.reduced).extent() % tile_k != 0)
      indexing += a_loads * (awkward_instructions + awkward_load_instructions * product_.a.loads);
    work.instructions = tiles * (per_tile + indexing) + finishing;
    work.arithmetic = tiles * (outputs * t.steps * kv_ * structure_.term_operations + indexing);
    work.tile_waits =
        (tiles - 1) * (t.prefetch == 0 ? plain_wait : prefetched_wait) + tiles * (a.round_trips - 1) * batched_wait;
    const double a_lines =
        t.stage_a ? a_fills * std::max(4.0, 128.0 / static_cast<double>(tile_k)) : a_reads * wave_m * 2;
    work.request_cycles =
        waves *
        (tiles * (local_read_cycles * (t.stage_a * a_reads + t.stage_b * b_reads + t.transposes * a_fills * (kv_ - 1)) +
                  line_cycles * a_lines * product_.a.loads +
                  global_read_cycles * !t.stage_b * b_reads * (b_is_dense_ ? 1 : nv_)) +
         (t.slices > 1 ? combining_cycles * outputs : 0));
    work.barriers = (t.stage_a || t.stage_b ? 2 * tiles : 0) + (t.slices > 1 ? 2 : 0);
    work.code_size = per_tile * std::max(t.prefetch, 1) + t.prefetch * (a.instructions + b.instructions) + finishing;
    work.load_cycles = waves * (tiles * (a.load_cycles + b.load_cycles) + outputs * (t.slices > 1 ? 2 : 0) +
                                owned * std::max(4.0, wave / wave_n));
    work.global_bytes = tiles * static_cast<double>(tile_k) *
                            (static_cast<double>(tile_m) * product_.a.element_bytes * std::min(product_.a.loads, 3.0) +
                             static_cast<double>(tile_n) * product_.b.element_bytes) +
                        static_cast<double>(tile_m * std::max<int64_t>(tile_n, 8) * size_of(structure_.output.type()));
    work.global_bytes *= traffic_weight;
    const int uneven_fills =
        (t.stage_a && tile_m * tile_k / kv_ % threads != 0) + (t.stage_b && tile_n * tile_k / nv_ % threads != 0);
    work.stall = straddling_stall * !std::has_single_bit<unsigned>(t.threads_n) + narrow_stall / t.threads_n +
                 uneven_fill_stall * uneven_fills + untransposed_stall * !t.transposes +
                 unprefetched_stall * (t.prefetch == 0 && tiles > 1 && t.stage_a && t.stage_b);
    work.useful_operations = static_cast<double>(flops_);
    work.least_bytes = static_cast<double>(bytes_);
    const auto d = [](auto value) { return static_cast<double>(value); };
    return estimate_time(
        work, target_,
        {1, d(t.rows), d(t.vectors), d(t.threads_m), d(t.threads_n), d(t.slices), d(t.steps),
         d(t.stage_a + t.transposes), d(t.stage_b), d(t.prefetch), tiles, d(tile_m), d(tile_n), d(tile_k),
         product_.a.loads, d((m_ % tile_m != 0) + 2 * (k_ % tile_k != 0) + 4 * (n_ % tile_n != 0))});
  }

  Schedule schedule(const Config& config) const override {
    const Tiling t(config);
    Schedule s = structure_.schedule;
    Stage out = s[structure_.output];
    // A product of a vector and a matrix has no rows, so their loops are lists of one or none.
    Loops mo;
    Loops mt;
    Loops mi;
    Loops tm;
    if (!product_.rows.empty()) {
      const auto [outer, tile] = out.split(out.fuse(product_.rows), t.rows * t.threads_m, Tail::pad);
      const auto [row, thread] = out.split(tile, t.threads_m * (t.transposes ? row_lanes : 1));
      std::tie(mo, mt, mi, tm) = std::tuple(Loops{outer}, Loops{tile}, Loops{row}, Loops{thread});
      if (t.transposes) {
        const auto [owner, lane] = out.split(thread, row_lanes);
        std::tie(mi, tm) = std::tuple(Loops{row, lane}, Loops{owner});
      }
    }
    const auto [no, nt] = out.split(out.fuse(product_.columns), t.vectors * t.threads_n * nv_, Tail::pad);
    const auto [ni, nr] = out.split(nt, t.threads_n * nv_);
    const auto [tn, nv] = out.split(nr, nv_);
    const auto [ko, kt] = out.split(out.fuse(structure_.reduced), t.steps * t.slices * kv_, Tail::pad);
    const auto [ki, kr] = out.split(kt, t.slices * kv_);
    const auto [ks, kv] = out.split(kr, kv_);
    // A reduction that one thread does alone needs no trip through local memory.
    const Loops slices = t.slices > 1 ? Loops{ks} : Loops{};
    out.bind_groups(product_.batch + mo + Loops{no}).bind_threads(slices + tm + Loops{tn});
    out.reorder((t.slices > 1 ? Loops{} : Loops{ks}) + Loops{ko, ki, kv} + mi + Loops{ni, nv})
        .unroll(Loops{ki, kv, ni} + mi)
        .vectorize(nv);

    Tensor a = product_.a.access->tensor;
    Tensor b = product_.b.access->tensor;
    if (product_.a.constant) a = out.cache_read(a, product_.batch + mo + Loops{ko} + mt + Loops{kt});
    if (product_.b.constant) b = out.cache_read(b, product_.batch + Loops{no, ko, kt, nt});
    const auto unroll_inner_reduction = [&](const Tensor& cache) {
      const Loops terms = s[cache].reduction_loops();
      if (!terms.empty() && element_count(ir::extents_of(terms)) <= 64) s[cache].unroll(terms);
    };
    const auto stage = [&](const Tensor& source, const Loops& loops, int lanes) {
      Tensor tile = out.cache_read(source, ko, loops);
      s[tile].store_in(Memory::local).vectorize(loops.back(), lanes).prefetch(t.prefetch);
      unroll_inner_reduction(tile);
      return tile;
    };
    // An operand that is not staged is prefetched for the whole K tile, straight into the registers that use it.
    const auto hold = [&](const Tensor& source, bool staged, Loops loops) {
      const bool ahead = !staged && t.prefetch > 0;
      if (ahead) loops.insert(loops.begin(), ki);
      const Tensor held = out.cache_read(source, ahead ? ko : ki, loops);
      s[held]
          .store_in(Memory::private_)
          .vectorize(loops.back())
          .unroll({loops.begin(), loops.end() - 1})
          .prefetch(ahead ? t.prefetch : 0);
      unroll_inner_reduction(held);
    };
    if (t.stage_a) a = stage(a, mt + Loops{kt}, kv_);
    if (t.stage_b) b = stage(b, {kt, nt}, nv_);
    if (t.transposes) {
      s[a].transform_layout({kt, mt[0]}).pad_storage(mt[0], padding_of_a());
      return s;
    }
    if (t.stage_a) s[a].pad_storage(kt, padding_of_a());
    hold(a, t.stage_a, mi + Loops{kv});
    hold(b, t.stage_b, {kv, ni, nv});
    return s;
  }

 private:
  // One vector, so that the rows that a wave reads fall in different banks.
  int padding_of_a() const { return kv_; }

  // `reads` vectors reach the thread's registers; if staged, it also fills `fills` vectors of the tile.
  static Supply supply(const Access& operand, bool dense, bool staged, int prefetch, double reads, double fills,
                       double read_cycles, double addressing) {
    const double fetched = staged ? fills : reads;
    const double loads = fetched * operand.loads * (dense ? 1 : 4);
    const double converting = operand.element_bytes < 4 ? 4 * reads : 0;
    Supply supply{.instructions =
                      loads * (1 + addressing * (dense ? 1 : 2)) + fetched * 4 * operand.operations / 2 + converting};
    supply.load_cycles = loads * (staged || !dense ? operand.element_bytes : read_cycles);
    supply.registers = fetched * 4 * (prefetch > 0 ? prefetch + !staged * 0.5 : 0.25) + (addressing > 1 ? fetched : 0);
    supply.round_trips = std::ceil(loads / loads_in_flight);
    if (staged) {
      supply.instructions += fills + reads;
      supply.load_cycles += fills * operand.element_bytes + reads * read_cycles;
    }
    return supply;
  }

  Target target_;
  Structure structure_;
  Contraction product_;
  int64_t flops_;
  int64_t bytes_;
  int64_t m_;
  int64_t n_;
  int64_t k_;
  int64_t batch_;
  int nv_;  // lanes along the columns and along the terms
  int kv_;
  bool a_is_dense_ = false;  // whether a vector of it is one load
  bool b_is_dense_ = false;
  bool a_is_gathered_ = false;  // whether each load needs its own coordinates and guard
  std::vector<Knob> knobs_;
};

}  // namespace

std::unique_ptr<Space> make_contraction_space(const Task& task, const Target& target, Structure structure) {
  return std::make_unique<ContractionSpace>(task, target, std::move(structure));
}

}  // namespace weft::autoscheduler
