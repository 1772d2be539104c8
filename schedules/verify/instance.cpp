#include "schedules/verify/instance.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "dsl/error.h"
#include "dsl/simplify.h"
#include "dsl/traverse.h"
#include "schedules/lengths.h"
#include "schedules/verify/solver.h"

namespace weft::ir::proof {
namespace {

/// Below this, a product with any 64-bit value fits in a `Wide` with room for sums.
constexpr Wide max_factor = Wide{1} << 56;
constexpr Interval small{-max_factor, max_factor};

/// Each link doubles the cases of a proof.
constexpr int max_linked_loads = 2;

Interval values_of(Type type) {
  if (type == boolean) return {0, 1};
  const Wide count = Wide{1} << bits_of(type);
  return is_signed(type) ? Interval{-count / 2, count / 2 - 1} : Interval{0, count - 1};
}

Wide widen(std::int64_t bits, Type type) { return type == u64 ? Wide{static_cast<std::uint64_t>(bits)} : Wide{bits}; }

/// Bounds that follow from clamping a float. A NaN passes them only if both are infinite.
std::pair<double, double> float_bounds(const Expr& e) {
  const std::pair<double, double> none{-INFINITY, INFINITY};
  if (e->op == Op::constant) return std::isnan(e->value.real) ? none : std::pair{e->value.real, e->value.real};
  if (e->op == Op::floor || e->op == Op::ceil || e->op == Op::round || e->op == Op::trunc) {
    const auto [low, high] = float_bounds(e->args[0]);
    return {std::floor(low), std::ceil(high)};
  }
  if (e->op != Op::min && e->op != Op::max) return none;
  const auto [a, b] = std::pair{float_bounds(e->args[0]), float_bounds(e->args[1])};
  if (e->op == Op::min) return {std::min(a.first, b.first), std::min(a.second, b.second)};
  return {std::max(a.first, b.first), std::max(a.second, b.second)};
}

Interval truncated_range(const Expr& value, Type type) {
  const Interval whole = values_of(type);
  const auto saturate = [&](double x) {
    return std::clamp(static_cast<Wide>(std::clamp(x, -0x1p100, 0x1p100)), whole.min, whole.max);
  };
  const auto [low, high] = float_bounds(value);
  return {saturate(low), saturate(high)};
}

Interval bitwise_range(Op op, const Interval& a, const Interval& b, Type type) {
  if (a.min >= 0 && b.min >= 0) {
    if (op == Op::bit_and) return {0, std::min(a.max, b.max)};
    return {0, (Wide{1} << std::bit_width(static_cast<std::uint64_t>(a.max | b.max))) - 1};
  }
  if (op == Op::bit_and && (a.min >= 0 || b.min >= 0)) return {0, a.min >= 0 ? a.max : b.max};
  return values_of(type);
}

/// What an index is likely to stay below, if its axes are within their lengths. It is only a hint.
std::optional<Extent> likely_end(const Expr& e) {
  if (const std::optional<Extent> value = as_extent(e)) return *value + 1;
  if (e->op == Op::var)
    return e->var->kind == VarNode::Kind::axis ? std::optional(Axis(e->var).length()) : std::nullopt;
  if (e->op == Op::cast) return likely_end(e->args[0]);
  if (e->op != Op::add && e->op != Op::mul && e->op != Op::div && e->op != Op::mod) return std::nullopt;
  if (e->op == Op::mod) return as_extent(e->args[1]);
  const std::optional<Extent> a = likely_end(e->args[0]), b = likely_end(e->args[1]);
  if (!a || !b || !e->range.within(-max_elements, max_elements)) return std::nullopt;
  if (e->op == Op::div)
    return b->is_static() && b->max() > 1 ? ceil_quotient(*a, b->max() - 1) : exact_quotient(*a, *b - 1);
  return e->op == Op::add ? *a + *b - 1 : (*a - 1) * (*b - 1) + 1;
}

void add_atoms(const Formula& f, std::vector<Affine>& key) {
  key.emplace_back(static_cast<int>(f.kind) + 4 * static_cast<Wide>(f.parts.size()));
  key.push_back(f.value);
  for (const Formula& part : f.parts) add_atoms(part, key);
}

}  // namespace

Affine Problem::fresh(const Interval& range, bool existential) {
  if (range.span() == 0) return range.min;
  unknowns_.push_back({range, existential});
  return Affine::of_unknown(static_cast<int>(unknowns_.size()) - 1);
}

bool Problem::is_existential(const Affine& a) const {
  return std::ranges::any_of(a.terms, [&](const Affine::Term& term) { return unknowns_[term.first].existential; });
}

std::vector<Affine> Problem::digits(const Affine& number, const std::vector<Wide>& radices) {
  const auto [entry, is_new] = digits_.try_emplace({number, radices}, radices.size() + 1);
  std::vector<Affine>& result = entry->second;
  if (!is_new) return result;
  const bool existential = is_existential(number);
  Interval rest = range(number);
  Affine sum;
  Wide stride = 1;
  for (std::size_t i = radices.size(); i > 0; --i) {
    const Wide radix = radices[i - 1];
    const Interval above{divide_down(rest.min, radix), divide_down(rest.max, radix)};
    const Wide base = above.min * radix;
    result[i] =
        fresh(above.span() == 0 ? Interval{rest.min - base, rest.max - base} : Interval{0, radix - 1}, existential);
    sum = sum + result[i] * stride;
    stride *= radix;
    rest = above;
  }
  result[0] = fresh(rest, existential);
  definitions_[existential].push_back(equals(number, sum + result[0] * stride));
  if (is_uniform(number)) {
    for (const Affine& digit : result) mark_uniform(digit);
  }
  return result;
}

Affine Problem::choice(const Formula& condition, const Affine& a, const Affine& b, const Interval& range) {
  if (condition.is_true() || a == b) return a;
  if (condition.is_false()) return b;
  std::vector<Affine> key{a, b};
  add_atoms(condition, key);
  const auto [entry, is_new] = choices_.try_emplace(key);
  if (!is_new) return entry->second;
  const bool existential = std::ranges::any_of(key, [&](const Affine& part) { return is_existential(part); });
  const Affine result = entry->second = fresh(range, existential);
  if (std::ranges::all_of(key, [&](const Affine& part) { return is_uniform(part); })) mark_uniform(result);
  definitions_[existential].push_back(
      any({all({condition, equals(result, a)}), all({negate(condition), equals(result, b)})}));
  return result;
}

Affine Problem::opaque(const Application& application, const Interval& range) {
  // A proof may choose the operands, but not the result.
  for (const Affine& operand : std::get<std::vector<Affine>>(application)) {
    if (is_existential(operand)) throw Undecided{};
  }
  const auto [entry, is_new] = opaque_.try_emplace(application);
  if (!is_new) return entry->second;
  entry->second = fresh(range);

  // Lowering may spell a gather's position in one way in the index, and in another in the select that guards it.
  const auto& [op, type, tensor, operands, owner] = application;
  if (op == Op::var && is_integer(type)) mark_uniform(entry->second);
  int linked = 0;
  for (const auto& [other, result] : opaque_) {
    const auto& [other_op, other_type, other_tensor, other_operands, other_owner] = other;
    if (op != Op::load || is_float(type) || other_tensor != tensor || other_owner != owner) continue;
    if (&result == &entry->second || ++linked > max_linked_loads) continue;
    std::vector<Formula> cases{equals(result, entry->second)};
    for (std::size_t i = 0; i < operands.size(); ++i) cases.push_back(negate(equals(operands[i], other_operands[i])));
    definitions_[0].push_back(any(std::move(cases)));
  }
  return entry->second;
}

void Instance::share(const std::vector<Axis>& vars, Instance& other) {
  for (const Axis& var : vars) pin(var, other.variable(var.node()));
}

Affine Instance::value(const Expr& e) {
  if (e->op == Op::var) return variable(e->var);
  if (e->op == Op::constant) {
    return is_float(e.type()) ? Wide{std::bit_cast<std::int64_t>(e->value.real)} : widen(e->value.integer, e.type());
  }
  if (const auto found = values_.find(e.node()); found != values_.end()) return found->second;
  kept_.push_back(e);
  Affine result = compute(e);
  return values_[e.node()] = std::move(result);
}

std::vector<Affine> Instance::values(const std::vector<Expr>& exprs) {
  std::vector<Affine> result;
  for (const Expr& e : exprs) result.push_back(value(e));
  return result;
}

Formula Instance::happens(const Site* reached) {
  std::vector<Formula> parts;
  const auto add_lengths = [&](const std::vector<Axis>& loops) {
    for (const Axis& loop : loops) {
      if (!is_static(loop)) parts.push_back(at_most(value(loop) + 1, length(loop.length())));
    }
  };
  if (!reached) add_lengths(kernel_.groups);
  for (const Scope* scope : access_.scopes) {
    if (reached && scope->holds(reached->position)) continue;
    if (scope->repeats()) add_lengths(scope->stmt->vars);
    if (scope->stmt->kind == StmtKind::guard) parts.push_back(condition(scope->stmt->value));
  }
  for (const auto& [chosen_by, holds] : access_.choices) {
    parts.push_back(holds ? condition(chosen_by) : negate(condition(chosen_by)));
  }
  return all(std::move(parts));
}

Affine Instance::variable(const Var& var) {
  if (const auto found = values_.find(var.get()); found != values_.end()) return found->second;
  Interval range{widen(var->range.min, var->type), widen(var->range.max, var->type)};
  if (var->kind != VarNode::Kind::axis) {
    if (is_float(var->type) || (var->type == u64 && var->range.min < 0)) range = values_of(var->type);
    Affine result = problem_.opaque({Op::var, var->type, var.get(), {}, nullptr}, range);
    if (is_step(var) && !var->length->is_static())
      problem_.assume(at_most((values_[var.get()] = result) + 1, length(*var->length)));
    return result;
  }
  for (const Scope* scope : access_.scopes) {
    const StmtNode& stmt = *scope->stmt;
    if (scope->repeats() || !contains(stmt.vars, Axis{var})) continue;
    if (stmt.kind == StmtKind::let) {
      pin(stmt.vars[0], wrap(value(stmt.value), var->type));
    } else {
      bind(stmt);
    }
    return values_.at(var.get());
  }
  return values_[var.get()] = problem_.fresh(range, existential_);
}

Affine Instance::number_of(const StmtNode& bind) {
  Affine number;
  for (const Axis& digit : bind.from) number = number * digit.extent() + variable(digit.node());
  return number;
}

void Instance::bind(const StmtNode& stmt) {
  const Affine number = number_of(stmt);
  if (divides_by_lengths(stmt)) {
    if (forgets_quotients_) return bind_loosely(stmt, number);
    const Axis whole = make_axis("number", max_elements, true);
    kept_.emplace_back(whole);
    pin(whole, number);
    const std::vector<Expr> digits = digits_of(whole, lengths_of(stmt.vars));
    for (std::size_t i = 0; i < digits.size(); ++i) {
      top_digit_ = i == 0 ? std::optional(stmt.vars[0].length()) : std::nullopt;
      pin(stmt.vars[i], wrap(value(digits[i]), stmt.vars[i].node()->type));
    }
    return;
  }
  std::vector<Wide> radices;
  for (std::size_t i = 1; i < stmt.vars.size(); ++i) radices.push_back(stmt.vars[i].extent());
  const std::vector<Affine> digits = problem_.digits(number, radices);
  for (std::size_t i = 0; i < digits.size(); ++i) pin(stmt.vars[i], wrap(digits[i], stmt.vars[i].node()->type));
}

void Instance::bind_loosely(const StmtNode& stmt, const Affine& number) {
  const Affine count = length(product_of(lengths_of(stmt.vars)));
  for (std::size_t i = 0; i < stmt.vars.size(); ++i) {
    const Axis& var = stmt.vars[i];
    const Affine digit =
        wrap(problem_.fresh({0, i == 0 ? problem_.range(number).max : var.extent() - 1}), var.node()->type);
    pin(var, digit);
    const Affine radix = length(var.length());
    const Formula is_within = all({at_most(0, digit), at_most(digit + 1, radix)});
    problem_.add_lemma(digit, at_most(i == 0 ? number + 1 : Affine(1), count), is_within);
  }
}

Formula Instance::condition(const Expr& e) {
  const std::vector<Expr>& args = e->args;
  if (is_comparison(e->op) && !is_float(args[0].type())) {
    const Affine a = value(args[0]);
    const Affine b = value(args[1]);
    if (e->op == Op::lt) return at_most(a + 1, b);
    if (e->op == Op::le) return at_most(a, b);
    return e->op == Op::eq ? equals(a, b) : negate(equals(a, b));
  }
  switch (e->op) {
    case Op::bit_and: return all({condition(args[0]), condition(args[1])});
    case Op::bit_or: return any({condition(args[0]), condition(args[1])});
    case Op::bit_not: return negate(condition(args[0]));
    case Op::bit_xor: return negate(equals(value(args[0]), value(args[1])));
    default: return at_most(1, value(e));
  }
}

Affine Instance::compute(const Expr& e) {
  const Type type = e.type();
  const std::vector<Expr>& args = e->args;
  if (e->op == Op::reduce) {
    // Only a definition holds one. Its axes are then loops like any other.
    std::vector<Affine> operands = values(args);
    operands.emplace_back(e->value.integer);
    return problem_.opaque({e->op, type, e->reduction.get(), operands, nullptr}, values_of(type));
  }
  if (e->op == Op::load || e->op == Op::float_bits || is_float(type)) return opaque(e, values_of(type));
  if (e->op == Op::require) return value(args[1]);
  const auto forgets = [&](const Expr& part) { return forgets_data_ && part->has_load; };
  if (forgets(e) && type == boolean) return problem_.fresh({0, 1});
  if (forgets(e) && e->op == Op::bit_and && as_int(args[1]).value_or(-1) >= 0)
    return problem_.fresh({0, *as_int(args[1])});
  if (e->op == Op::select) {
    const Affine a = value(args[1]);
    const Affine b = value(args[2]);
    const auto [p, q] = std::pair{problem_.range(a), problem_.range(b)};
    const Formula chooses = forgets(args[0]) ? at_most(1, value(args[0])) : condition(args[0]);
    return problem_.choice(chooses, a, b, {std::min(p.min, q.min), std::max(p.max, q.max)});
  }
  if (is_float(args[0].type())) return opaque(e, type == boolean ? values_of(type) : truncated_range(args[0], type));
  if (is_comparison(e->op) || (type == boolean && e->op >= Op::bit_and && e->op <= Op::bit_not)) {
    return problem_.choice(condition(e), 1, 0, {0, 1});
  }

  const Affine a = value(args[0]);
  const Affine b = args.size() > 1 ? value(args[1]) : Affine{};
  const auto [p, q] = std::pair{problem_.range(a), problem_.range(b)};
  const Wide power = Wide{1} << static_cast<int>(b.constant & (bits_of(type) - 1));
  switch (e->op) {
    case Op::cast: return type == boolean ? problem_.choice(equals(a, 0), 0, 1, {0, 1}) : wrap(a, type);
    case Op::add: return wrap(a + b, type);
    case Op::sub: return wrap(a - b, type);
    case Op::neg: return wrap(a * -1, type);
    case Op::bit_not: return wrap(-1 - a, type);
    case Op::abs: return wrap(extreme(Op::max, a, a * -1), type);
    case Op::min:
    case Op::max: return extreme(e->op, a, b);
    case Op::div:
    case Op::mod: return divide(e, a, b);
    case Op::mul:
      if (b.is_constant() && q.within(small)) return wrap(a * b.constant, type);
      if (a.is_constant() && p.within(small)) return wrap(b * a.constant, type);
      if (!p.within(small) || !q.within(small)) break;
      if (product_range(p, q).within(values_of(type))) return multiply(e, a, b);
      // A digit's range does not show that it is small, and a lemma may.
      if (product_range(p, q).within(small) && (problem_.is_uniform(a) || problem_.is_uniform(b)))
        return wrap(multiply(e, a, b), type);
      break;
    case Op::shl:
      if (b.is_constant() && power <= max_factor) return wrap(a * power, type);
      break;
    case Op::shr:
      if (b.is_constant()) return problem_.digits(a, {power})[0];
      return opaque(e, {std::min<Wide>(p.min, 0), std::max<Wide>(p.max, 0)});
    case Op::bit_and:
      if (b.is_constant() && b.constant >= 0 && (b.constant & (b.constant + 1)) == 0) {
        return problem_.digits(a, {b.constant + 1})[1];
      }
      [[fallthrough]];
    case Op::bit_or:
    case Op::bit_xor: return opaque(e, bitwise_range(e->op, p, q, type));
    default: break;
  }
  return opaque(e, values_of(type));
}

// The lengths that a digit of `e`, which multiplies or divides by `radix`, might be below. The likeliest come first.
std::vector<Affine> Instance::sizes_near(const Expr& e, const Expr& radix) {
  Extents extents;
  if (top_digit_) extents.push_back(*top_digit_);
  const std::optional<Extent> divisor = top_digit_ ? std::nullopt : as_extent(radix);
  const auto add_rows_of = [&](const Extents& totals) {
    for (const Extent& total : totals) {
      if (const auto rows = divisor ? exact_quotient(total, *divisor) : std::nullopt) extents.push_back(*rows);
    }
  };
  if (access_.buffer && e->op == Op::mul) add_rows_of(access_.buffer->tensor->extents);
  // A quotient may be an index, but for the start and the direction of a slice.
  for (std::size_t d = 0; access_.buffer && e->op == Op::div && d < access_.indices.size(); ++d) {
    for (const int step : {1, -1}) {
      Linear rest = Linear::of(access_.indices[d]);
      rest.add(e, -step);
      if (const std::optional<Extent> start = as_extent(rest.expr()))
        extents.push_back(step > 0 ? access_.buffer->tensor->extents[d] - *start : *start + 1);
    }
  }
  const Expr& digit = e->op == Op::div ? e : e->args[same(e->args[0], radix)];
  if (const std::optional<Extent> end = top_digit_ ? std::nullopt : likely_end(digit)) extents.push_back(*end);
  if (access_.buffer)
    extents.insert(extents.end(), access_.buffer->tensor->extents.begin(), access_.buffer->tensor->extents.end());
  for (const Scope* scope : access_.scopes) {
    if (scope->repeats()) continue;
    for (const Axis& var : scope->stmt->vars) extents.push_back(var.length());
  }
  for (const Axis& group : kernel_.groups) extents.push_back(group.length());
  add_rows_of(Extents(extents));
  std::vector<Affine> sizes;
  for (const Extent& extent : extents) {
    if (const Affine size = length(extent); std::ranges::count(sizes, size) == 0) sizes.push_back(size);
  }
  return sizes;
}

Affine Instance::multiply(const Expr& e, const Affine& a, const Affine& b) {
  const bool was_approximated = approximated_;
  const Affine product = opaque(e, product_range(problem_.range(a), problem_.range(b)));
  if (problem_.is_uniform(a) && problem_.is_uniform(b)) {
    approximated_ = was_approximated;
    problem_.relate_product(product, a, b, {});
  } else if (problem_.is_uniform(a) || problem_.is_uniform(b)) {
    const bool length_last = problem_.is_uniform(b);
    problem_.relate_product(product, length_last ? a : b, length_last ? b : a, sizes_near(e, e->args[length_last]));
  }
  return product;
}

Affine Instance::divide(const Expr& e, const Affine& a, const Affine& b) {
  const bool is_quotient = e->op == Op::div;
  if (b.is_constant()) {
    if (b.constant == 0) return 0;
    const Wide sign = b.constant < 0 ? -1 : 1;
    const std::vector<Affine> digits = problem_.digits(a * sign, {b.constant * sign});
    return is_quotient ? wrap(digits[0], e.type()) : digits[1] * sign;
  }
  const auto [p, q] = std::pair{problem_.range(a), problem_.range(b)};
  const Wide least = std::max<Wide>(q.min, 1);
  Interval range{std::min<Wide>(divide_down(p.min, least), 0), std::max<Wide>(divide_down(p.max, least), 0)};
  if (q.min < 0) range = values_of(e.type());
  if (!is_quotient) range = {std::min<Wide>(q.min + 1, 0), std::max<Wide>(q.max - 1, 0)};
  Affine result = opaque(e, range);
  if (problem_.is_uniform(b))
    problem_.relate_division({is_quotient, result, a, b},
                             is_quotient ? sizes_near(e, e->args[1]) : std::vector<Affine>{});
  return result;
}

Affine Instance::extreme(Op op, const Affine& a, const Affine& b) {
  if (op == Op::max) return extreme(Op::min, a * -1, b * -1) * -1;
  const auto [p, q] = std::pair{problem_.range(a), problem_.range(b)};
  if (p.max <= q.min) return a;
  if (q.max <= p.min) return b;
  return problem_.choice(at_most(a, b), a, b, {std::min(p.min, q.min), std::min(p.max, q.max)});
}

Affine Instance::wrap(const Affine& a, Type type) {
  const Interval whole = values_of(type);
  if (problem_.range(a).within(whole)) return a;
  return problem_.digits(a - whole.min, {whole.span() + 1})[1] + whole.min;
}

Affine Instance::opaque(const Expr& e, const Interval& range) {
  if (forgets_data_ && e->has_load) return problem_.fresh(range);
  approximated_ |= !e->has_load && is_integer(e.type());
  const Memory memory = e->op == Op::load ? kernel_.buffer(e->tensor).memory : Memory::constant;
  const bool may_change = memory == Memory::local || memory == Memory::private_;
  return problem_.opaque({e->op, e.type(), e->tensor.node(), values(e->args), may_change ? this : nullptr}, range);
}

std::string Instance::describe(const std::vector<Expr>& exprs, const Point& point) {
  std::vector<std::string> items;
  for (const Expr& e : exprs) {
    items.push_back(fmt::format("{} = {}", to_string(e), static_cast<std::int64_t>(value_at(value(e), point))));
  }
  return join(items);
}

std::string element_text(const std::string& name, const std::vector<Affine>& indices, const Point& point) {
  std::vector<std::string> items;
  for (const Affine& index : indices)
    items.push_back(std::to_string(static_cast<std::int64_t>(value_at(index, point))));
  return fmt::format("{}({})", name, join(items));
}

std::vector<Expr> variables_in(const std::vector<Expr>& exprs) {
  std::vector<Var> seen;
  std::vector<Expr> result;
  for (const Expr& e : exprs) {
    for (const Var& var : free_vars(e)) {
      if (is_float(var->type) || std::ranges::count(seen, var) > 0) continue;
      seen.push_back(var);
      result.push_back(make_var(var));
    }
  }
  return result;
}

Formula in_window(Instance& instance, const Update& update, const std::vector<Affine>& element) {
  std::vector<Formula> parts;
  for (std::size_t d = 0; d < element.size(); ++d) {
    const Affine offset = element[d] - instance.value(update.origin[d]);
    parts.push_back(all({at_most(0, offset), at_most(offset + 1, instance.length(update.extents[d]))}));
  }
  return all(std::move(parts));
}

bool divides_by_lengths(const StmtNode& stmt) {
  return stmt.kind == StmtKind::bind && !std::all_of(stmt.vars.begin() + 1, stmt.vars.end(), is_static);
}

Formula within_shape(const std::vector<Affine>& indices, const Shape& shape) {
  std::vector<Formula> parts;
  for (std::size_t i = 0; i < shape.size(); ++i) parts.push_back(inside(indices[i], {0, shape[i] - 1}));
  return all(std::move(parts));
}

}  // namespace weft::ir::proof
