#include "codegen/plan/work.h"

#include <algorithm>
#include <cmath>

#include "dsl/extent.h"

namespace weft::ir {
namespace {

using Operation = Formulas::Operation;

/// A sum of counts, each for every point of some extents.
class Total {
 public:
  void add(double count, const Extents& extents) {
    if (count > 0) parts_.emplace_back(count, extents);
  }

  /// The operations of `e`, with those of each reduction counted over its own axes.
  void add_operations(const Expr& e, const Extents& extents) {
    double own = operation_count(e);
    visit(e, [&](const Expr& node) {
      if (node->op != Op::reduce) return node->has_reduce;
      Extents inner = lengths_of(node->reduction->axes);
      if (inner.is_static()) return false;
      inner.insert(inner.end(), extents.begin(), extents.end());
      own -= operation_count(node);
      add(static_cast<double>(node->args.size()), inner);
      for (const Expr& value : node->args) add_operations(value, inner);
      return false;
    });
    add(own, extents);
  }

  void store(Formulas& formulas, uint64_t& most, std::optional<runtime::Formula>& formula) const {
    double total = 0;
    for (const auto& [count, extents] : parts_) {
      double part = count;
      for (const Extent& extent : extents) part *= static_cast<double>(extent.max());
      total += part;
    }
    most = static_cast<uint64_t>(std::min(total, 0x1p63));
    const auto is_static = [](const auto& part) { return part.second.is_static(); };
    // A chain adds these up, so each is kept far from overflowing.
    if (total == 0 || total > 0x1p52 || std::ranges::all_of(parts_, is_static)) return;
    runtime::Formula sum = formulas.number(0);
    for (const auto& [count, extents] : parts_) {
      int64_t factor = std::llround(count);
      runtime::Formula points = formulas.number(1);
      for (const Extent& extent : extents) {
        if (extent.is_static()) factor *= extent.max();
        if (!extent.is_static()) points = formulas.combine(Operation::multiply, points, formulas.before_run(extent));
      }
      sum =
          formulas.combine(Operation::add, sum, formulas.combine(Operation::multiply, points, formulas.number(factor)));
    }
    formula = formulas.if_variable(sum);
  }

 private:
  std::vector<std::pair<double, Extents>> parts_;
};

}  // namespace

void count_operations(const ScheduleState& schedule, const Tensor& root, Formulas& formulas, runtime::Launch& launch) {
  const auto merged_producers = [&](const Tensor& stage) {
    std::vector<Tensor> reads = tensors_read(schedule[stage].definition);
    std::erase_if(reads, [&](const Tensor& read) {
      return schedule[read].placement == Placement::root || schedule[read].placement == Placement::in_place;
    });
    return reads;
  };
  Total total;
  for (const Tensor& stage : stages_in_order({root}, merged_producers))
    total.add_operations(schedule[stage].definition, stage.extents());
  total.store(formulas, launch.flops, launch.flops_formula);
}

void count_bytes(const Kernel& kernel, Formulas& formulas, runtime::Launch& launch) {
  Total total;
  for (const KernelBuffer& buffer : kernel.buffers) {
    if (!buffer.owner.defined()) continue;
    const bool is_window = kernel.update && buffer.tensor == kernel.root;
    total.add(static_cast<double>(size_of(buffer.tensor.type())),
              is_window ? kernel.update->extents : buffer.tensor.extents());
  }
  total.store(formulas, launch.bytes_moved, launch.bytes_formula);
}

}  // namespace weft::ir
