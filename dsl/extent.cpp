// An extent holds the canonical expression of a polynomial. Its arithmetic reads that back, and writes another.

#include "dsl/extent.h"

#include <algorithm>

#include "dsl/error.h"
#include "dsl/polynomial.h"
#include "dsl/traverse.h"

namespace weft {
namespace ir {
namespace {

using namespace algebra;

Extent written(const Polynomial& p) {
  const Range range = bounds(p);
  if (range.min == range.max) return range.min;
  const Expr e = expression(p);
  return Extent(range.within(INT32_MIN, INT32_MAX) ? make_cast(i32, e) : e, {range.min, range.max});
}

std::optional<Extent> parsed(const Expr& e) {
  if (!is_integer(e.type()) || e.type() == u64 || e->has_load || e->has_reduce) return std::nullopt;
  if (e->op == Op::constant) return e->value.integer;
  if (e->op == Op::var) {
    if (e->var->kind != VarNode::Kind::param || !e->range.within(-INT32_MAX, INT32_MAX)) return std::nullopt;
    return written(single(e));
  }
  std::vector<Extent> args;
  for (const Expr& arg : e->args) {
    const std::optional<Extent> operand = parsed(arg);
    if (!operand) return std::nullopt;
    args.push_back(*operand);
  }
  switch (e->op) {
    case Op::cast: return args[0];
    case Op::neg: return -args[0];
    case Op::add: return args[0] + args[1];
    case Op::sub: return args[0] - args[1];
    case Op::mul: return args[0] * args[1];
    case Op::min: return min(args[0], args[1]);
    case Op::max: return max(args[0], args[1]);
    case Op::div:
    case Op::mod:
      if (!args[1].is_static() || args[1].max() < 1) return std::nullopt;
      return e->op == Op::div ? args[0] / args[1] : args[0] % args[1];
    default: return std::nullopt;
  }
}

// The cost model asks this for each candidate, so it builds no expression.
std::optional<int64_t> evaluated(const Expr& e, const LengthValues& values) {
  if (e->op == Op::constant) return e->value.integer;
  if (e->op == Op::var) {
    const auto found = values.find(e->var.get());
    return found == values.end() ? std::nullopt : std::optional(found->second);
  }
  const std::optional<int64_t> a = evaluated(e->args[0], values);
  if (!a || e->op == Op::cast) return a;
  const std::optional<int64_t> b = evaluated(e->args[1], values);
  if (!b) return b;
  switch (e->op) {
    case Op::add: return *a + *b;
    case Op::sub: return *a - *b;
    case Op::mul: return *a * *b;
    case Op::div: return floor_div(*a, *b);
    default: return e->op == Op::min ? std::min(*a, *b) : std::max(*a, *b);
  }
}

Polynomial polynomial(const Extent& extent) { return extent.is_static() ? extent.max() : read(extent.formula()); }

}  // namespace

std::optional<Extent> as_extent(const Expr& e) {
  // One more, for the cast that may end a formula.
  int left = max_nodes + 1;
  return fits_in_nodes(e, left) ? parsed(e) : std::nullopt;
}

Var as_length(const Extent& extent) {
  if (extent.is_static()) return nullptr;
  const Expr& e = extent.formula();
  return e->op == Op::cast ? e->args[0]->var : e->var;
}

Expr as_operand(const Extent& extent, Type type) {
  return extent.is_static() ? Expr(extent) : make_cast(type, extent.formula());
}

std::optional<Extent> exact_quotient(const Extent& a, const Extent& b) {
  if (b.is(0)) return std::nullopt;
  const Polynomial divisor = polynomial(b);
  const Term& lead = divisor.terms[0];
  Polynomial rest = polynomial(a), result;
  for (size_t step = 0; !rest.terms.empty(); ++step) {
    Term term = rest.terms[0];
    if (step == max_terms || term.coefficient % lead.coefficient != 0) return std::nullopt;
    term.coefficient /= lead.coefficient;
    for (const Expr& atom : lead.atoms) {
      const auto found = std::ranges::find_if(term.atoms, [&](const Expr& e) { return equal(e, atom); });
      if (found == term.atoms.end()) return std::nullopt;
      term.atoms.erase(found);
    }
    result.add(term);
    rest = rest - divisor * Polynomial(term);
  }
  return written(result);
}

Extent ceil_quotient(const Extent& a, int64_t divisor) { return (a + (divisor - 1)) / divisor; }

Extent product_of(const Extents& extents) {
  if (extents.is_static()) return element_count(extents.max());
  Extent product = 1;
  for (const Extent& extent : extents) product = product * extent;
  return product;
}

Extents lengths_of(const std::vector<Axis>& axes) {
  Extents extents;
  for (const Axis& axis : axes) extents.push_back(axis.length());
  return extents;
}

std::string extents_text(const Extents& extents) {
  if (extents.is_static()) return shape_text(extents.max());
  std::vector<std::string> texts;
  for (const Extent& extent : extents) {
    const std::string text = to_string(extent);
    texts.push_back(extent.is_static() || as_length(extent) ? text : fmt::format("({})", text));
  }
  return join(texts, " x ");
}

std::optional<int64_t> value_of(const Extent& extent, const LengthValues& values) {
  return extent.is_static() ? extent.max() : evaluated(extent.formula(), values);
}

Shape shape_at(const Extents& extents, const LengthValues& values) {
  Shape shape;
  for (const Extent& extent : extents) {
    const std::optional<int64_t> value = value_of(extent, values);
    if (!value) fail("bad-shape", {}, fmt::format("the extent {} is not known until a run", to_string(extent)));
    shape.push_back(*value);
  }
  return shape;
}

Var make_computed_length(std::string name, const Tensor& source, int64_t max) {
  if (!is_stage(source) || source.rank() != 0 || source.type() != i32 || max > INT32_MAX ||
      !source->body->range.within(0, max)) {
    fail("bad-shape", source->where,
         fmt::format("'{}' is not a scalar i32 stage from 0 to {}, so it cannot be a length", source.name(), max));
  }
  return std::make_shared<const VarNode>(VarNode{.kind = VarNode::Kind::param,
                                                 .name = std::move(name),
                                                 .type = i32,
                                                 .range = {0, max},
                                                 .declared_max = static_cast<double>(max),
                                                 .source = source});
}

}  // namespace ir

Extent::Extent(const std::string& name, int64_t min, int64_t max, Location where) {
  if (min < 0 || min > max || max > INT32_MAX) {
    fail("bad-range", where,
         fmt::format("length '{}' has range {} to {}, which is empty or outside 0 to {}", name, min, max, INT32_MAX));
  }
  *this = Extent(Param(name, i32, static_cast<double>(min), static_cast<double>(max), where));
}

Extent::Extent(const Param& param, Location where) {
  const std::optional<Extent> extent = ir::as_extent(param);
  if (!extent) {
    fail("bad-range", where,
         fmt::format("parameter '{}' is a {} from {} to {}, and a length is an integer, not a u64, that fits in i32",
                     param.name(), to_string(param.type()), param.min(), param.max()));
  }
  *this = *extent;
}

bool Extent::is(const Extent& other) const {
  if (is_static() || other.is_static()) return min_ == other.min_ && max_ == other.max_;
  return ir::equal(formula_, other.formula_) || (*this - other).is(0);
}

Extent Extent::apply(Operation operation, const Extent& a, const Extent& b) {
  if (operation == Operation::divide && (!b.is_static() || b.max_ < 1)) {
    if (const auto exact = b.is_static() ? std::nullopt : ir::exact_quotient(a, b)) return *exact;
    fail("bad-shape", {}, fmt::format("the extent {} cannot be divided by {}", to_string(a), to_string(b)),
         {"a divisor is a positive number, or a factor of the extent"});
  }
  using namespace ir::algebra;
  const Polynomial x = ir::polynomial(a), y = ir::polynomial(b);
  switch (operation) {
    case Operation::add: return ir::written(x + y);
    case Operation::subtract: return ir::written(x - y);
    case Operation::multiply: return ir::written(x * y);
    case Operation::divide: return ir::written(without_halves(quotient(without_halves(x), b.max_)));
    default: return ir::written(extreme(operation == Operation::min ? ir::Op::min : ir::Op::max, x, y));
  }
}

Expr::Expr(const Extent& extent) : Expr(extent.is_static() ? Expr(extent.max()) : extent.formula()) {}

bool Extents::is_static() const { return std::ranges::all_of(*this, &Extent::is_static); }

Shape Extents::max() const {
  Shape shape;
  for (const Extent& extent : *this) shape.push_back(extent.max());
  return shape;
}

bool Extents::operator==(const Extents& other) const { return std::ranges::equal(*this, other, &Extent::is); }

}  // namespace weft
