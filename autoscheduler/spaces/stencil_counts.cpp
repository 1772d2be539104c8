#include "autoscheduler/spaces/stencil_counts.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "autoscheduler/partition/structure.h"
#include "dsl/simplify.h"
#include "schedules/lower/folds.h"
#include "schedules/state.h"

namespace weft::autoscheduler {

using namespace ir;

namespace {

constexpr double max_shuffled_stride = 8;
constexpr int64_t small_table_bytes = 256;
constexpr double integer_latency = 0.3;        // over that of a float operation
constexpr double table_operations = 3.0 / 16;  // for each entry, as a table is shuffled part by part

// In simple operations, or 0 for a call.
double weight_of(const Expr& e) {
  switch (e->op) {
    case Op::add:
    case Op::sub: return is_float(e.type()) && (e->args[0]->op == Op::mul || e->args[1]->op == Op::mul) ? 0.1 : 1;
    case Op::cast: return is_float(e->args[0].type()) && !is_float(e.type()) ? 4 : 1;
    case Op::div:
    case Op::mod:
      if (is_float(e.type())) return e->op == Op::div ? 8 : 0;
      if (const auto divisor = as_int(e->args[1])) return std::has_single_bit(static_cast<uint64_t>(*divisor)) ? 1 : 4;
      return 60;
    case Op::sqrt: return 10;
    case Op::exp:
    case Op::log: return 20;
    case Op::erf:
    case Op::tanh: return 40;
    case Op::pow: return 80;
    default: return is_math(e->op) && e->op > Op::trunc ? 0 : 1;
  }
}

double bytes_of(const Expr& e) {
  const Expr& value = e.type() == boolean && !e->args.empty() && e->op != Op::load ? e->args[0] : e;
  const bool is_short =
      is_integer(value.type()) && (value->range.within(INT16_MIN, INT16_MAX) || value->range.within(0, UINT16_MAX));
  return std::min<double>(static_cast<double>(size_of(value.type())), is_short ? 2 : 8);
}

// The operations on the longest path from a load to the value, each of which waits for the one before.
double depth_of(const Expr& e, ExprMap<double>& known) {
  if (!e->has_load || e->op == Op::load) return 0;
  if (const auto found = known.find(e); found != known.end()) return found->second;
  double deepest = 0;
  for (const Expr& arg : e->args) deepest = std::max(deepest, depth_of(arg, known));
  return known[e] = deepest + (is_float(e.type()) ? weight_of(e) : integer_latency);
}

// How far `index` moves with each step of `axis`, on average. Infinite if it jumps about.
double slope_of(const Expr& index, const Axis& axis) {
  double slope = 0;
  for (const auto& [atom, coefficient] : Linear::of(index).terms) {
    if (!uses(atom, axis)) continue;
    const int64_t divisor = atom->op == Op::div || atom->op == Op::mod ? as_int(atom->args[1]).value_or(0) : 0;
    if (atom->has_load || (atom->op != Op::var && divisor <= 0)) return INFINITY;
    const double own = atom->op == Op::var ? 1 : slope_of(atom->args[0], axis) / static_cast<double>(divisor);
    slope += std::abs(static_cast<double>(coefficient) * own);
  }
  return slope;
}

class Counter {
 public:
  /// A vector's lanes run along `lanes`, the last fastest.
  explicit Counter(std::vector<Axis> lanes) : lanes_(std::move(lanes)) {}

  /// Returns what `e` adds to the expressions before it.
  StencilCounts count(const Expr& e) {
    counts_ = {};
    varies(e, 1);
    return counts_;
  }

 private:
  bool varies(const Expr& e, double times) {
    if (const auto known = seen_.find(e); known != seen_.end()) return known->second;
    if (e->op == Op::reduce) times *= static_cast<double>(points(e->reduction->axes));
    bool result = e->op == Op::var && contains(lanes_, Axis(e->var));
    for (const Expr& arg : e->args) result |= varies(arg, times);
    const bool is_index = !e->has_load && !is_float(e.type());
    if (is_index) {
      counts_.folds += times * (e->op == Op::min || e->op == Op::max || e->op == Op::abs || e->op == Op::select);
    } else if (e->op == Op::load && result) {
      add_load(e, times);
    } else if (result) {
      const double weight = e->op == Op::reduce && e->args[0]->op == Op::mul ? 0.1 : weight_of(e);
      counts_.calls += times * (weight == 0);
      add_operations(times * weight, bytes_of(e));
    }
    return seen_[e] = result;
  }

  void add_operations(double count, double bytes) {
    counts_.operations += count;
    counts_.operation_bytes += count * bytes;
  }

  void add_load(const Expr& load, double times) {
    const auto bytes = static_cast<double>(size_of(load.type()));
    const Expr folded = simplify(flat_index(load->args, load->tensor.shape())), position = straightened(folded);
    if (first_fold(folded, [&](const Expr& e) { return uses(e, lanes_[0]); })) counts_.edge_loads += times;
    double dense = 1, widest = 0;
    bool is_dense = true;
    for (auto lane = lanes_.rbegin(); lane != lanes_.rend(); dense *= static_cast<double>(lane++->extent())) {
      const double slope = slope_of(position, *lane);
      is_dense &= slope == dense;
      widest = std::max(widest, slope / dense);
    }
    counts_.loads += times;
    counts_.load_bytes += times * bytes;
    if (is_dense) return;
    if (widest <= max_shuffled_stride) {
      counts_.shuffled_bytes += times * bytes * std::max(1.0, widest / 2);
    } else if (bytes == 1 && element_count(load->tensor.shape()) <= small_table_bytes) {
      add_operations(times * table_operations * static_cast<double>(element_count(load->tensor.shape())), 1);
    } else {
      counts_.gathers += times;
    }
  }

  std::vector<Axis> lanes_;
  ExprMap<bool> seen_;
  StencilCounts counts_;
};

bool is_halved(const Expr& body, const Axis& axis) {
  bool found = false;
  visit(body, [&](const Expr& e) {
    const bool halves = (e->op == Op::div || e->op == Op::mod) && as_int(e->args[1]) == 2;
    return !(found |= halves && !e->has_load && uses(e, axis));
  });
  return found;
}

// The rows of the widest window that a reduction slides down.
double window_rows(const Expr& body, const Axis& row) {
  double rows = 1;
  visit(body, [&](const Expr& e) {
    for (const Expr& index : e->op == Op::load ? e->args : std::vector<Expr>{}) {
      if (index->has_load || !uses(index, row)) continue;
      for (const Var& var : free_vars(index)) {
        if (var->kind == VarNode::Kind::axis && reduces_over(body, Axis(var)))
          rows = std::max(rows,
                          static_cast<double>(Axis(var).extent()) / std::max(1.0, slope_of(straightened(index), row)));
      }
    }
    return e->has_load;
  });
  return rows;
}

std::vector<Expr> at_each(const std::vector<Expr>& bodies, const Axis& axis, const std::vector<Expr>& values) {
  std::vector<Expr> all;
  for (const Expr& body : bodies) {
    for (const Expr& value : values) all.push_back(simplify(substitute(body, {{axis.node().get(), value}})));
  }
  return all;
}

std::vector<Expr> unrolled(std::vector<Expr> bodies, const std::vector<Axis>& axes) {
  for (const Axis& axis : axes) {
    std::vector<Expr> values;
    for (int64_t i = 0; i < axis.extent(); ++i) values.push_back(make_int(i32, i));
    bodies = at_each(bodies, axis, values);
  }
  return bodies;
}

double vector_cost(const StencilCounts& counts) {
  return counts.operation_bytes + 2 * counts.load_bytes + 2 * counts.shuffled_bytes +
         160 * (counts.gathers + counts.calls);
}

}  // namespace

StencilCounts& StencilCounts::add(const StencilCounts& other, double scale) {
  for (const auto field : {&StencilCounts::operations, &StencilCounts::operation_bytes, &StencilCounts::loads,
                           &StencilCounts::load_bytes, &StencilCounts::shuffled_bytes, &StencilCounts::gathers,
                           &StencilCounts::calls, &StencilCounts::folds, &StencilCounts::edge_loads})
    this->*field += scale * other.*field;
  return *this;
}

StencilStage::StencilStage(Tensor stage, ImageAxes parts, const Expr& body, const std::vector<Axis>& steps,
                           bool has_vectors)
    : tensor(std::move(stage)), axes(std::move(parts)) {
  for (const Expr& reduction : outer_reductions(body))
    terms =
        std::max(terms, static_cast<double>(points(reduction->reduction->axes)) / static_cast<double>(points(steps)));
  ExprMap<double> depths;
  depth = depth_of(body, depths);
  const Axis column = axes.column.value_or(make_axis("column", 1));
  const auto count = [&](const std::vector<Expr>& bodies, const std::vector<Axis>& lanes) {
    Counter counter(lanes);
    const double share = 1 / static_cast<double>(bodies.size());
    StencilCounts own, next;
    const auto in_row = [&](int row) {
      return row_period == 1 && row == 0 ? bodies : at_each(bodies, *axes.row, {row_period * *axes.row + row});
    };
    for (const Expr& e : in_row(0)) own.add(counter.count(e), share);
    if (!axes.row) return std::pair(own, own);
    if (const double rows = window_rows(body, *axes.row); rows > 1) {
      next = own;
      for (double* reads : {&next.loads, &next.load_bytes, &next.shuffled_bytes, &next.gathers})
        *reads /= steps.empty() ? rows : 1;
      return std::pair(own, next);
    }
    for (const Expr& e : in_row(1)) next.add(counter.count(e), share);
    return std::pair(own, next);
  };
  const std::vector<Expr> planes = unrolled({simplify(body)}, axes.planes);
  std::vector<Expr> phases = unrolled(planes, axes.channels);
  if (axes.row && is_halved(planes[0], *axes.row)) row_period = 2;
  if (is_halved(planes[0], column)) {
    period = 2;
    phases = at_each(phases, column, {2 * column, 2 * column + 1});
  }
  cell = static_cast<double>(phases.size());
  std::tie(first, next_row) = count(phases, {column});
  if (phases.size() == planes.size() || !has_vectors) return;

  // The vectors of a cell are interleaved as they are stored.
  for (StencilCounts* counts : {&first, &next_row})
    counts->shuffled_bytes += 2.0 * static_cast<double>(size_of(tensor.type()));
  if (axes.channels.empty()) return;
  if (const auto flat = count(planes, Loops{column} + axes.channels); vector_cost(flat.first) < vector_cost(first)) {
    std::tie(first, next_row) = flat;
    is_flat = true;
    cell /= period;
    period = 1;
  }
}

StencilCounts StencilStage::in_rows(int rows) const {
  return StencilCounts{}.add(first, 1.0 / rows).add(next_row, 1 - 1.0 / rows);
}

int StencilStage::lane_bytes() const {
  const double mean = (first.operation_bytes + static_cast<double>(size_of(tensor.type()))) / (first.operations + 1);
  return first.gathers + first.calls > 0 || mean > 2.7 ? 4 : mean > 1.3 ? 2 : 1;
}

}  // namespace weft::autoscheduler
