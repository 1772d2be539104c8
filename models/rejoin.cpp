#include "models/rejoin.h"

#include <cstdint>

#include "dsl/ir.h"
#include "dsl/simplify.h"

namespace weft::models {
namespace {

/// What `part` is a slice of along `axis` alone, if the slice starts at `begin`.
Tensor sliced_tensor(const Tensor& part, int axis, std::int64_t begin) {
  if (!ir::is_stage(part) || part->body->op != ir::Op::load) return {};
  const Tensor& whole = part->body->tensor;
  if (whole.rank() != part.rank() || !whole.extents()[axis].is_static() || !part.extents()[axis].is_static()) return {};
  for (int d = 0; d < part.rank(); ++d) {
    const ir::Range shift = ir::simplify(part->body->args[d] - part.axes()[d])->range;
    if (shift.min != shift.max || shift.min != (d == axis ? begin : 0)) return {};
    if (d != axis && !whole.extents()[d].is(part.extents()[d])) return {};
  }
  return whole;
}

}  // namespace

std::vector<Tensor> rejoin_slices(const std::vector<Tensor>& parts, int axis) {
  std::vector<Tensor> rejoined;
  for (std::size_t first = 0; first < parts.size();) {
    const int d = axis < 0 ? axis + parts[first].rank() : axis;
    const Tensor whole = d >= 0 && d < parts[first].rank() ? sliced_tensor(parts[first], d, 0) : Tensor{};
    std::size_t end = first;
    std::int64_t covered = 0;
    while (whole.defined() && end < parts.size() && sliced_tensor(parts[end], d, covered) == whole)
      covered += parts[end++].shape()[d];
    const bool is_whole = whole.defined() && covered == whole.shape()[d];
    rejoined.push_back(is_whole ? whole : parts[first]);
    first = is_whole ? end : first + 1;
  }
  return rejoined;
}

}  // namespace weft::models
