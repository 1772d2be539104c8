#include "dsl/update.h"

#include <algorithm>

#include "dsl/error.h"
#include "dsl/extent.h"
#include "dsl/ops/support.h"
#include "dsl/traverse.h"

namespace weft {
namespace {

// Testing the difference keeps the read in bounds even if it wraps.
Expr updated_element(const Tensor& old, const ir::UpdateWindow& window, const std::vector<Expr>& index,
                     const Location& where = {}) {
  std::vector<Expr> inner = index, inside;
  for (int d = 0; d < old.rank(); ++d) {
    const Extent& extent = window.values.extents()[d];
    if (ir::as_int(window.origin[d]) != 0) {
      inner[d] = index[d] - window.origin[d];
      inside.push_back(inner[d] >= 0);
    } else if (extent.is(old.extents()[d])) {
      continue;
    }
    inside.push_back(inner[d] < extent);
  }
  return select(ir::all_of(inside), window.values.at(inner, where), old.at(index, where));
}

// The window that `load` reads, if each of its indices is that of the stage less a scalar.
std::optional<ir::UpdateWindow> window_read(const Expr& load, const std::vector<Expr>& index) {
  if (load->op != ir::Op::load || load->args.size() != index.size()) return std::nullopt;
  ir::UpdateWindow window{load->tensor, {}};
  for (size_t d = 0; d < index.size(); ++d) {
    const Expr& inner = load->args[d];
    const bool is_shifted = inner->op == ir::Op::sub;
    if (!ir::equal(is_shifted ? inner->args[0] : inner, index[d])) return std::nullopt;
    window.origin.push_back(is_shifted ? inner->args[1] : ir::make_int(i32, 0));
    const auto is_axis = [](const ir::Var& var) { return var->kind == ir::VarNode::Kind::axis; };
    if (std::ranges::any_of(ir::free_vars(window.origin.back()), is_axis)) return std::nullopt;
  }
  return window;
}

bool appends(const Tensor& old, const Tensor& next, const ir::UpdateWindow& window) {
  const std::vector<Expr> index = ir::as_exprs(next.axes());
  const auto is_zero = [](const Expr& e) { return ir::as_int(e) == 0; };
  if (std::ranges::count_if(window.origin, is_zero) != old.rank() - 1) return false;
  const auto d = std::ranges::find_if_not(window.origin, is_zero) - window.origin.begin();
  Extents before = window.values.extents(), after = before;
  before[d] = old.extents()[d];
  after[d] = after[d] + before[d];
  return old.extents() == before && next.extents() == after &&
         ir::equal(window.origin[d], ir::make_cast(i32, before[d])) &&
         ir::equal(next->body->args[0], index[d] < before[d]) && ir::equal(next->body->args[1], old.at(index));
}

}  // namespace

Tensor update(const std::string& name, const Tensor& old, const std::vector<Expr>& origin, const Tensor& values,
              Location where) {
  if (values.type() != old.type() || values.rank() != old.rank() || std::ssize(origin) != old.rank()) {
    ops::refuse(
        name,
        fmt::format("cannot put {} {} into {} {} at an origin of {} indices", ir::extents_text(values.extents()),
                    to_string(values.type()), ir::extents_text(old.extents()), to_string(old.type()), origin.size()),
        where);
  }
  ir::UpdateWindow window{values, {}};
  for (const Expr& start : origin) {
    if (!start.defined() || !is_integer(start.type())) ops::refuse(name, "takes an origin of integers", where);
    const Expr wide = cast(i64, start.type() == u64 ? min(start, INT32_MAX) : start);
    const bool fits = start.type() != u64 && start->range.within(INT32_MIN, INT32_MAX);
    window.origin.push_back(cast(i32, fits ? start : clamp(wide, INT32_MIN, INT32_MAX)));
  }
  const auto element = [&](const std::vector<Expr>& index) { return updated_element(old, window, index, where); };
  return ops::generate(name, old.extents(), element, where);
}

std::optional<ir::UpdateWindow> ir::find_window(const Tensor& old, const Tensor& next) {
  if (!is_stage(next) || next->body->op != Op::select || next.rank() != old.rank() || next.type() != old.type())
    return std::nullopt;
  const std::vector<Expr> index = as_exprs(next.axes());
  std::optional<UpdateWindow> window = window_read(next->body->args[1], index);
  if (window && next.extents() == old.extents() && equal(next->body, updated_element(old, *window, index)))
    return window;
  window = window_read(next->body->args[2], index);
  return window && appends(old, next, *window) ? window : std::nullopt;
}

}  // namespace weft
