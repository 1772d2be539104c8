#include "dsl/ops/product.h"

#include "dsl/ops/support.h"

namespace weft {

using ops::extents_text;
using ops::refuse;
using ops::require_product;
using ops::term;

void ops::require_product(const std::string& name, const Tensor& a, const Tensor& b, const Location& where) {
  if (a.type() == b.type() ? a.type() == boolean : !is_integer(a.type()) || !is_integer(b.type())) {
    refuse(name, fmt::format("cannot multiply {} by {}", to_string(a.type()), to_string(b.type())), where);
  }
}

Expr ops::term(const Expr& x, const Expr& weight, std::int64_t zero_point, Type least, std::int64_t weight_zero_point) {
  if (is_float(x.type())) return x * weight;
  const Type type = bits_of(x.type()) >= 32 ? x.type() : least;
  const auto steps = [&](const Expr& value, std::int64_t zero) {
    return zero == 0 ? cast(type, value) : cast(type, value) - zero;
  };
  return steps(x, zero_point) * steps(weight, weight_zero_point);
}

Tensor matmul(const std::string& name, const Tensor& a, const Tensor& b, Location where) {
  require_product(name, a, b, where);
  if (a.rank() < 2 || b.rank() < 2 || !a.extents().back().is(b.extents().end()[-2])) {
    refuse(name, fmt::format("cannot multiply {} by {}", extents_text(a.extents()), extents_text(b.extents())), where);
  }
  const auto batch_of = [](const Tensor& t) { return Extents(t.extents().begin(), t.extents().end() - 2); };
  std::vector<Axis> axes;
  for (const Extent& extent : ops::broadcast_extents(name, {batch_of(a), batch_of(b)}, where)) {
    axes.emplace_back(fmt::format("b{}", axes.size()), extent);
  }
  const auto element = [&](const Tensor& t, const Axis& row, const Axis& column) {
    std::vector<Expr> index;
    for (int i = 0; i < t.rank() - 2; ++i) {
      const Axis& axis = axes[axes.size() - (t.rank() - 2) + i];
      index.push_back(t.extents()[i].is(axis.length()) ? Expr(axis) : 0);
    }
    index.insert(index.end(), {row, column});
    return t.at(index);
  };
  const Axis m{"m", a.extents().end()[-2]}, n{"n", b.extents().back()}, k{"k", a.extents().back()};
  const Expr total = sum({k}, term(element(a, m, k), element(b, k, n)));
  axes.insert(axes.end(), {m, n});
  return compute(name, axes, total, where);
}

Tensor dense(const std::string& name, const Tensor& input, const Tensor& weights, Location where) {
  require_product(name, input, weights, where);
  if (input.rank() < 1 || weights.rank() != 2 || !input.extents().back().is(weights.extents()[1])) {
    refuse(
        name,
        fmt::format("cannot apply weights of {} to {}", extents_text(weights.extents()), extents_text(input.extents())),
        where);
  }
  std::vector<Axis> axes;
  for (int i = 0; i + 1 < input.rank(); ++i)
    axes.emplace_back(input.rank() == 2 ? "m" : fmt::format("m{}", i), input.extents()[i]);
  const Axis n{"n", weights.extents()[0]}, k{"k", weights.extents()[1]};
  std::vector<Expr> index(axes.begin(), axes.end());
  index.emplace_back(k);
  axes.push_back(n);
  return compute(name, axes, sum({k}, term(input.at(index), weights(n, k))), where);
}

}  // namespace weft
