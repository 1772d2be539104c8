// Pixels are usually widened to 32 bits before they are added. Where the ranges show that 16 would do, a register holds
// twice as many.

#include <algorithm>
#include <optional>

#include "codegen/passes/cpu_passes.h"

namespace weft::ir {
namespace {

bool is_word(Type type) { return type == i32 || type == u32; }

std::optional<Type> short_type(const Range& range) {
  if (range.within(INT16_MIN, INT16_MAX)) return i16;
  return range.within(0, UINT16_MAX) ? std::optional(u16) : std::nullopt;
}

Range hull(const Range& a, const Range& b) { return {std::min(a.min, b.min), std::max(a.max, b.max)}; }

// Of a value that fits `type`.
Expr as_short(Type type, const Expr& e) {
  const bool is_widened = e->op == Op::cast && is_integer(e->args[0].type()) && !e->wraps;
  return make_cast(type, is_widened ? e->args[0] : e);
}

Expr narrowed(const Expr& e) {
  const bool is_arithmetic = e->op >= Op::add && e->op <= Op::shr && e->op != Op::bit_not;
  const size_t first = e->op == Op::select;
  if ((!is_arithmetic && first == 0) || !e->has_load || e->wraps || !is_word(e->args[first].type())) return e;
  if ((e->op == Op::shl || e->op == Op::shr) && !e->args[1]->range.within(0, 15)) return e;
  Range all = e->range;
  for (size_t i = first; i < e->args.size(); ++i) all = hull(all, e->args[i]->range);
  const std::optional<Type> type = short_type(all);
  if (!type) return e;
  std::vector<Expr> args = e->args;
  for (size_t i = first; i < args.size(); ++i) args[i] = as_short(*type, args[i]);
  return make_cast(e.type(), make(e->op, std::move(args)));
}

// A product of two widened values that is widened again at once would take more steps than the wide one.
Expr with_wide_products(const Expr& sum) {
  if (sum->op != Op::add && sum->op != Op::sub) return sum;
  std::vector<Expr> terms = sum->args;
  for (Expr& term : terms) {
    if (term->op != Op::cast || term->args[0]->op != Op::mul || !is_word(term.type())) continue;
    const std::vector<Expr>& factors = term->args[0]->args;
    const auto is_plain = [](const Expr& factor) { return converted_load(factor).defined() || !factor->has_load; };
    if (bits_of(factors[0].type()) == 16 && !term->args[0]->wraps && std::ranges::all_of(factors, is_plain))
      term = make(Op::mul, {make_cast(term.type(), factors[0]), make_cast(term.type(), factors[1])});
  }
  return with_args(sum, std::move(terms));
}

class Narrower {
 public:
  Narrower(Kernel& kernel, int lanes) : kernel_(kernel), lanes_(lanes) {}

  void run() {
    std::vector<Tensor> tiles;  // each after those that it is computed from
    visit(kernel_.body, [&](const Stmt& stmt) {
      if (!is_wide(*stmt)) return;
      visit(stmt->body, [&](const Stmt& inner) {
        if (inner->kind == StmtKind::store && std::ranges::count(tiles, inner->buffer) == 0)
          tiles.push_back(inner->buffer);
      });
    });
    if (tiles.empty()) return;
    for (const Tensor& tile : tiles) shorten(tile);
    kernel_.body = convert(kernel_.body, false);
    for (KernelBuffer& buffer : kernel_.buffers) {
      if (tiles_.contains(buffer.tensor.node())) buffer.tensor = tiles_.at(buffer.tensor.node()).tensor;
    }
  }

 private:
  struct ShortTile {
    Tensor tensor;
    Range values;
  };

  bool is_wide(const StmtNode& stmt) const {
    return stmt.kind == StmtKind::loop && stmt.loop_kind == LoopKind::vectorized && stmt.vars[0].extent() > lanes_;
  }

  void shorten(const Tensor& tile) {
    if (kernel_.buffer(tile).owner.defined() || !is_word(tile.type())) return;
    std::optional<Range> values;
    visit(kernel_.body, [&](const Stmt& stmt) {
      if (stmt->kind != StmtKind::store || stmt->buffer != tile) return;
      const Range own = in_short(stmt->value)->range;
      values = values ? hull(*values, own) : own;
    });
    if (const std::optional<Type> type = short_type(*values))
      tiles_[tile.node()] = {make_buffer(tile.name(), *type, tile.shape()), *values};
  }

  // A lane that is off may read anything, so an index takes no range from a tile.
  Expr redirected(const Expr& root) const {
    return rewrite(root, [&](const Expr& e) {
      const auto found = e->op == Op::load ? tiles_.find(e->tensor.node()) : tiles_.end();
      return found == tiles_.end() ? e : make_cast(e.type(), make_load(found->second.tensor, e->args));
    });
  }

  Expr in_short(const Expr& root) const {
    std::unordered_map<const ExprNode*, Expr> done;
    const std::function<Expr(const Expr&)> walk = [&](const Expr& e) {
      if (!e->has_load) return e;
      if (const auto known = done.find(e.node()); known != done.end()) return known->second;
      if (e->op == Op::load) {
        if (!tiles_.contains(e->tensor.node())) return done[e.node()] = redirected(e);
        ExprNode load = *redirected(e)->args[0].node();
        load.range = tiles_.at(e->tensor.node()).values;
        return done[e.node()] = make_cast(e.type(), Expr(std::make_shared<const ExprNode>(std::move(load))));
      }
      std::vector<Expr> args;
      for (const Expr& arg : e->args) args.push_back(walk(arg));
      const Expr wide = with_args(e, std::move(args));
      return done[e.node()] = with_wide_products(narrowed(wide));
    };
    return walk(root);
  }

  Block convert(const Block& block, bool in_wide_loop) const {
    Block result;
    for (const Stmt& stmt : block) {
      StmtNode node = *stmt;
      node.body = convert(stmt->body, in_wide_loop || is_wide(*stmt));
      for (Expr& index : node.indices) index = redirected(index);
      if (node.value.defined())
        node.value = in_wide_loop && node.kind == StmtKind::store ? in_short(node.value) : redirected(node.value);
      if (node.buffer.defined() && tiles_.contains(node.buffer.node())) {
        node.buffer = tiles_.at(node.buffer.node()).tensor;
        if (node.value.defined()) node.value = as_short(node.buffer.type(), node.value);
      }
      result.push_back(std::make_shared<const StmtNode>(std::move(node)));
    }
    return result;
  }

  Kernel& kernel_;
  int lanes_;
  std::unordered_map<const TensorNode*, ShortTile> tiles_;
};

}  // namespace

void narrow_integers(Kernel& kernel, int lanes) { Narrower(kernel, lanes).run(); }

}  // namespace weft::ir
