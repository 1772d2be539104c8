// A chain of stencils on a CPU. A task goes down a strip of the output, and each earlier stage keeps just the rows that
// the next output rows read. The back end computes only the new ones.

#include "autoscheduler/spaces/stencil_space.h"

#include <algorithm>
#include <cmath>

#include "autoscheduler/spaces/cpu/cost.h"

namespace weft::autoscheduler {
namespace {

constexpr int max_lanes = 64;
constexpr int least_waiting_terms = 7;
constexpr int whole_row = 1 << 30;
constexpr double most_instructions = 1200;
constexpr double most_tile_bytes = 4 << 20;

const Cost load_price{"cpu_stencil.load_price", 1.8};  // in operations: most of a stencil's loads straddle two lines
const Cost store_price{"cpu_stencil.store_price", 6};
const Cost gather_cycles{"cpu_stencil.gather_cycles", 1.2};  // for each lane
const Cost call_cycles{"cpu_stencil.call_cycles", 20};
const Cost row_cycles{"cpu_stencil.row_cycles", 30};         // to start a row of one stage
const Cost stream_cycles{"cpu_stencil.stream_cycles", 250};  // until the processor fetches a new run of memory ahead
const Cost operation_latency{"cpu_stencil.operation_latency", 3.3};
const Cost lookahead{"cpu_stencil.lookahead", 100};  // instructions
// For each lane of a load, at both ends of a row. An edge that moves with the steps gets no code of its own.
const Cost edge_cycles{"cpu_stencil.edge_cycles", 0.6};
const Cost moving_edge_cycles{"cpu_stencil.moving_edge_cycles", 4};
const Cost memory_share{"cpu_stencil.memory_share", 0.5};
const Cost spill_price{"cpu_stencil.spill_price", 0.25};  // cycles for a byte that no cache holds
const Cost last_cache_bytes{"cpu_stencil.last_cache_bytes", 24 << 20};
const Cost size_weight{"cpu_stencil.size_weight", 0.0003};  // for each instruction of a loop, as registers run out

struct Tiling {
  int plan;
  int height;  // of a task
  int width;
  int rows;     // that one pass through a row computes together
  int vectors;  // registers side by side
};

// Some of a task's tiles.
struct Tiles {
  double bytes = 0;
  double moved_bytes = 0;  // that are written to them
};

class StencilSpace : public KnobSpace<Tiling> {
 public:
  explicit StencilSpace(const Subject& subject)
      : KnobSpace(subject),
        register_bytes_(4 * ir::VectorUnit(target_).lanes),
        chain_(task_, structure_, target_, {costs_[load_price], costs_[store_price]}) {
    std::vector<int> widths{64, 128, 256, 512, 1024, 2048, 4096, 8192};
    std::erase_if(widths, [&](int width) { return 1.5 * width > chain_.width; });
    widths.push_back(whole_row);
    const auto height = static_cast<int64_t>(chain_.height);
    offer("inlined", &Tiling::plan, chain_.plan_numbers());
    offer("height", &Tiling::height, up_to({1, 2, 4, 8, 16, 32, 64, 128, 256}, height));
    offer("width", &Tiling::width, widths);
    offer("rows", &Tiling::rows, up_to({1, 2, 4}, height));
    offer("vectors", &Tiling::vectors, {1, 2, 4});
  }

 private:
  int lanes_of(const StencilStage& stage, const Tiling& t) const {
    // Each term of a sum waits for the one before it, so several sums must run side by side.
    const double totals = stage.cell * (stage.tensor == structure_.output ? t.rows : 1);
    const int more = stage.terms < least_waiting_terms || totals >= 4 ? 1 : totals >= 2 ? 2 : 4;
    int lanes = std::min(max_lanes, more * t.vectors * register_bytes_ / stage.lane_bytes());
    while (lanes > 1 && (!stage.axes.column || lanes * stage.period >= 2 * stage.axes.column->extent())) lanes /= 2;
    return lanes;
  }

  // One pass through a stage's innermost loop.
  CpuWork work_of(const StencilStage& stage, int lanes, int rows) const {
    const StencilCounts counts = stage.in_rows(rows);
    const double vectors = stage.cell * rows, registers = vectors * lanes / register_bytes_;
    const double by_lane = counts.gathers * costs_[gather_cycles] + counts.calls * costs_[call_cycles];
    // Only a vector's registers run in step. Other chains overlap as far as the processor looks ahead.
    const double chains = rows * stage.terms * (stage.tensor == structure_.output ? real(points(chain_.steps())) : 1);
    const double in_step = std::max(1.0, (counts.operation_bytes + counts.load_bytes) * registers / chains);
    const double waiting = chains * stage.depth * costs_[operation_latency] / (1 + costs_[lookahead] / in_step);
    return {.arithmetic = std::max(vectors * counts.operations, registers * counts.operation_bytes) +
                          registers * counts.shuffled_bytes + 2 * vectors * lanes * by_lane,
            .loads = costs_[load_price] *
                     std::max(vectors * counts.loads, registers * (counts.load_bytes + counts.shuffled_bytes)),
            .stores = 3 * std::max(vectors, registers * real(size_of(stage.tensor.type()))),
            .overhead = 6,
            .latency = std::max(3 * stage.terms, waiting)};
  }

  std::optional<Estimate> estimate_tiling(const Tiling& t) const override {
    const StencilPlan& plan = chain_.plans()[t.plan];
    if (t.rows > t.height || t.rows % plan.stages.back().row_period != 0) return std::nullopt;
    const double height = std::min<double>(t.height, chain_.height), width = std::min<double>(t.width, chain_.width);
    const double steps = real(points(chain_.steps()));
    double cycles = 0, largest = 0;
    Tiles sliding, whole;
    for (const StencilStage& stage : plan.stages) {
      const bool is_output = &stage == &plan.stages.back(),
                 is_stepped = is_output || chain_.follows_steps(stage.tensor);
      const int lanes = lanes_of(stage, t), rows = is_output ? t.rows : 1;
      const CpuWork work = work_of(stage, lanes, rows);
      const double size = (work.arithmetic + work.loads / costs_[load_price]) / (is_output ? steps : 1);
      const StencilChain::Box box = chain_.box_of(stage.tensor, height, width);
      const double run = lanes * stage.period, times = is_stepped && !is_output ? steps : 1;
      const double passes =
          box.elements() / box.columns * std::ceil(box.columns / run) * stage.period / (stage.cell * rows);
      cycles += times * passes * work.cycles(costs_) * (1 + costs_[size_weight] * size) +
                (is_stepped ? steps : 1) * box.rows / rows * costs_[row_cycles];
      const Cost& edge_price = steps > 1 && is_stepped ? moving_edge_cycles : edge_cycles;
      cycles +=
          times * box.rows * box.others * stage.first.edge_loads * lanes * costs_[edge_price] * width / chain_.width;
      largest = std::max(largest, size / stage.terms);
      if (is_output && steps == 1) continue;
      const double bytes = real(size_of(stage.tensor.type())) * (is_output ? structure_.accumulators : 1);
      const bool slides = !is_output && (steps == 1 || is_stepped);
      Tiles& own = slides ? sliding : whole;
      own.bytes += bytes * (slides ? chain_.box_of(stage.tensor, t.rows, width) : box).elements();
      own.moved_bytes += bytes * box.elements() * (is_stepped ? steps : 1);
    }
    const double held_bytes = sliding.bytes + whole.bytes;
    if ((largest > most_instructions && t.rows * t.vectors > 1) || held_bytes > most_tile_bytes) return std::nullopt;

    const double tiles = chain_.images * std::ceil(chain_.height / height) * std::ceil(chain_.width / width);
    cycles += sliding.moved_bytes * cycles_per_byte(sliding.bytes, costs_) +
              costs_[memory_share] * whole.moved_bytes * cycles_per_byte(held_bytes, costs_) +
              memory_cycles(height, width, tiles);
    const bool is_shared = is_worth_sharing(tiles * cycles);
    const CpuDetails details{.space = CpuSpace::tiles,
                             .rows = t.rows,
                             .vectors = t.vectors,
                             .lanes = lanes_of(plan.stages.back(), t),
                             .row_tiles = height,
                             .column_tiles = width,
                             .terms = structure_.terms(),
                             .order = t.plan,
                             .blocks = plan.stages.size(),
                             .a_bytes = held_bytes,
                             .b_bytes = sliding.moved_bytes + whole.moved_bytes,
                             .arithmetic = largest};
    // The last tiles of a row or a column may be small.
    const double share = chain_.height * chain_.width * chain_.images / (tiles * height * width);
    return estimate_cpu_time(is_shared ? tiles : 1, cycles * share * (is_shared ? 1 : tiles), details, target_, costs_);
  }

  // Of one task. A table, or an image that is read anywhere, is shared among them.
  double memory_cycles(double height, double width, double tiles) const {
    double cycles = 0;
    for (const std::vector<Tensor>& tensors : {task_.pipeline.inputs(), task_.pipeline.outputs()}) {
      for (const Tensor& tensor : tensors) {
        const StencilChain::Box box = chain_.box_of(tensor, height, width);
        const double elements = std::min(box.elements(), 2 * real(task_.typical(tensor.extents())) / tiles);
        cycles +=
            costs_[memory_share] * elements * real(size_of(tensor.type())) * cycles_per_byte(real(task_.bytes), costs_);
        cycles += costs_[stream_cycles] * (width < chain_.width ? box.rows : 1);
      }
    }
    return cycles;
  }

  Schedule schedule_tiling(const Tiling& t) const override {
    const StencilPlan& plan = chain_.plans()[t.plan];
    const ImageAxes& axes = chain_.axes;
    Schedule s = chain_.start(plan);
    Stage out = s[structure_.output];
    Loops tasks = axes.outer, down, rows;
    Axis column = *axes.column;
    if (axes.row) {
      const auto [strip, within] = out.split(*axes.row, t.height);
      const auto [pass, row] = out.split(within, t.rows);
      tasks.push_back(strip);
      down = {pass};
      rows = {row};
    }
    const auto [tile, within] = t.width == whole_row ? std::array{column, column} : out.split(column, t.width);
    if (t.width != whole_row) tasks.push_back(tile);
    if (tasks.empty()) {
      const auto [once, all] = out.split(within, round_up(column.extent(), 2 * max_lanes));
      tasks = {once};
      column = all;
    } else {
      column = within;
    }
    arrange(out, plan.stages.back(), tasks + chain_.steps() + down, column, rows, t);
    out.parallel(tasks);

    for (auto stage = std::next(plan.stages.rbegin()); stage != plan.stages.rend(); ++stage) {
      const bool is_inside = chain_.steps().empty() || chain_.follows_steps(stage->tensor);
      Stage member =
          s[stage->tensor].compute_at(structure_.output, (is_inside ? tasks + chain_.steps() + down : tasks).back());
      if (!stage->axes.column) continue;
      const Loops own_row = stage->axes.row ? Loops{*stage->axes.row} : Loops{};
      arrange(member, *stage, stage->axes.outer + own_row, *stage->axes.column, {}, t);
    }
    return s;
  }

  // Orders a stage's loops: `outer`, those along the row, its terms, and then its cell in each of `rows`.
  void arrange(Stage handle, const StencilStage& stage, const Loops& outer, const Axis& column, const Loops& rows,
               const Tiling& t) const {
    const int lanes = lanes_of(stage, t);
    const auto [along, run] = handle.split(column, lanes * stage.period);
    Loops cell = stage.axes.channels;
    Axis lane = run;
    if (stage.is_flat) {
      const auto [vector, within] = handle.split(handle.fuse(Loops{run} + cell), lanes);
      cell = {vector};
      lane = within;
    } else if (stage.period > 1) {
      const auto [within, phase] = handle.split(run, stage.period);
      cell.insert(cell.begin(), phase);
      lane = within;
    }
    if (cell.size() > 1) cell = {handle.fuse(cell)};
    cell = rows + stage.axes.planes + cell;
    Loops terms = handle.reduction_loops();
    std::erase_if(terms, [&](const Axis& term) { return ir::contains(outer, term); });
    const auto [serial, unrolled] = serial_and_unrolled(terms, real(points(cell)));
    Loops order = outer + Loops{along} + serial + unrolled + cell + Loops{lane};
    // Axes of one point.
    for (const Axis& loop : handle.loops()) {
      if (!ir::contains(order, loop)) order.insert(order.begin(), loop);
    }
    handle.reorder(order).unroll(unrolled + cell).vectorize(lane);
  }

  int register_bytes_;
  StencilChain chain_;
};

}  // namespace

double cpu_spill_cycles(const std::vector<Task>& way, const Target& target) {
  const Costs costs(target);
  double cycles = 0;
  for (const Task& task : way) {
    const double bytes = real(task.bytes);
    cycles += costs[spill_price] * bytes * bytes / (bytes + costs[last_cache_bytes]);
  }
  return cycles;
}

std::unique_ptr<Space> make_cpu_stencil_space(const Subject& subject) {
  return std::make_unique<StencilSpace>(subject);
}

}  // namespace weft::autoscheduler
