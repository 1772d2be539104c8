#include "codegen/cpu_passes.h"

#include <algorithm>

#include "dsl/simplify.h"

namespace weft::ir {
namespace {

// The most checks that may stand in for one condition of a nest.
constexpr size_t max_checks = 32;

/// The conditions on indices in one loop nest.
class Conditions {
 public:
  explicit Conditions(const Stmt& nest) { walk(nest, false); }

  /// Whether they cost enough, and can all be decided before the nest runs.
  bool are_worth_hoisting() const {
    return costly_ && std::ranges::none_of(terms_, [&](const Expr& term) {
             return std::ranges::any_of(serial_, [&](const Axis& var) { return uses(term, var); });
           });
  }

  Block specialize(const Stmt& nest) const {
    ExprMap<bool> assumed;
    ExprMap<bool> listed;
    std::vector<Expr> checks;
    for (const Expr& term : terms_) {
      const std::vector<Expr> everywhere = in_every_copy(term);
      if (std::ranges::any_of(everywhere, [](const Expr& check) { return as_int(check) == 0; })) continue;
      assumed[term] = true;
      std::ranges::copy_if(everywhere, std::back_inserter(checks), [&](const Expr& c) { return listed.emplace(c, true).second; });
    }
    if (assumed.empty()) return {nest};
    const Block interior = rewrite_exprs({nest}, [&](const Expr& root) {
      return replace(root, [&](const Expr& e) { return assumed.contains(e) ? make_int(boolean, 1) : Expr(); });
    });
    const Expr all = all_of(checks);
    Block both = guarded(all, substitute_and_simplify(interior, {}));
    if (as_int(all) != 1) both.push_back(make_guard(make(Op::bit_not, {all}), {nest}));
    return both;
  }

 private:
  void walk(const Stmt& stmt, bool repeated) {
    if (stmt->kind == StmtKind::loop && stmt->vars[0].extent() > 1) {
      (stmt->loop_kind == LoopKind::serial ? serial_ : copied_).push_back(stmt->vars[0]);
      repeated |= stmt->loop_kind != LoopKind::unrolled;
    }
    if (stmt->kind == StmtKind::guard) add(stmt->value, repeated && (!serial_.empty() || uses_last_loop(stmt->value)));
    if (stmt->kind == StmtKind::store) {
      visit(stmt->value, [&](const Expr& e) {
        if (e->op == Op::select && e->args[1]->has_load && !e->args[2]->has_load) add(e->args[0], true);
        return e->has_load;
      });
    }
    for (const Stmt& inner : stmt->body) walk(inner, repeated);
  }

  bool uses_last_loop(const Expr& condition) const { return uses(condition, copied_.back()); }

  void add(const Expr& condition, bool costly) {
    for (const Expr& term : conjuncts(condition)) {
      if (term->has_load || std::ranges::any_of(terms_, [&](const Expr& known) { return equal(known, term); })) continue;
      terms_.push_back(term);
      costly_ |= costly;
    }
  }

  /// Checks that between them show `term` to hold in each unrolled copy and each lane. One is false if none can.
  std::vector<Expr> in_every_copy(const Expr& term) const {
    std::vector<Expr> checks{term};
    for (const Axis& var : copied_) {
      std::vector<Expr> next;
      for (const Expr& check : checks) {
        const auto [first, last] = values_to_check(check, var);
        for (int64_t value = first; value <= last; ++value)
          next.push_back(simplify(substitute(check, {{var.node().get(), make_int(i32, value)}})));
      }
      if (next.size() > max_checks) return {make_int(boolean, 0)};
      checks = std::move(next);
    }
    return checks;
  }

  static std::pair<int64_t, int64_t> values_to_check(const Expr& check, const Axis& var) {
    const int64_t last = var.extent() - 1;
    if (!uses(check, var)) return {0, 0};
    if ((check->op != Op::lt && check->op != Op::le) || !is_signed(check->args[0].type())) return {0, last};
    const std::optional<int64_t> left = stride_along(check->args[0], var);
    const std::optional<int64_t> right = stride_along(check->args[1], var);
    if (!left || !right) return {0, last};
    return *left > *right ? std::pair{last, last} : std::pair<int64_t, int64_t>{0, 0};
  }

  std::vector<Axis> serial_;
  std::vector<Axis> copied_;  // the unrolled and vectorized loops
  std::vector<Expr> terms_;
  bool costly_ = false;
};

Expr with_load_replaced(const Expr& conversion, const Expr& value) {
  return replace(conversion, [&](const Expr& e) { return e->op == Op::load ? value : Expr(); });
}

bool reads_from(const Expr& e, const Tensor& tile) {
  const Expr load = converted_load(e);
  return load.defined() && load->tensor == tile;
}

/// One read of `tile`, with its conversion, if all reads have the same and it is more than the load.
Expr common_conversion(const Block& body, const Tensor& tile) {
  const Expr element = make_var(make_value_var("element", tile.type(), range_of(tile.type())));
  Expr common;
  bool agree = true;
  visit_exprs(body, [&](const Expr& root) {
    visit(root, [&](const Expr& e) {
      if (!reads_from(e, tile)) return e->has_load;
      if (!common.defined()) common = e;
      agree &= e->op != Op::load && !converted_load(e)->args[0]->has_load &&
               equal(with_load_replaced(e, element), with_load_replaced(common, element));
      return false;
    });
  });
  return agree ? common : Expr();
}

}  // namespace

Expr converted_load(const Expr& e) {
  const bool offsets = (e->op == Op::add || e->op == Op::sub) && as_int(e->args[1]);
  if (e->op == Op::cast || offsets) return converted_load(e->args[0]);
  return e->op == Op::load ? e : Expr();
}

std::optional<int64_t> stride_along(const Expr& index, const Axis& var) {
  int64_t stride = 0;
  for (const auto& [atom, coefficient] : Linear::of(index).terms) {
    if (atom->var == var.node()) {
      stride = coefficient;
    } else if (uses(atom, var)) {
      return std::nullopt;
    }
  }
  return stride;
}

void convert_tiles(Kernel& kernel) {
  for (KernelBuffer& buffer : kernel.buffers) {
    const Tensor tile = buffer.tensor;
    if (buffer.memory != Memory::private_ || bits_of(tile.type()) > 16) continue;
    const Expr conversion = common_conversion(kernel.body, tile);
    if (!conversion.defined()) continue;
    const Type type = conversion.type();
    const bool is_short = is_integer(type) && bits_of(type) > 16 && conversion->range.within(INT16_MIN, INT16_MAX);
    if (!is_short && type != f32) continue;

    buffer.tensor = make_buffer(tile.name(), is_short ? i16 : f32, tile.shape());
    const auto read_converted = [&](const Expr& e) {
      return reads_from(e, tile) ? make_cast(type, make_load(buffer.tensor, converted_load(e)->args)) : Expr();
    };
    const Block body = rewrite_exprs(kernel.body, [&](const Expr& root) { return replace(root, read_converted); });
    kernel.body = rewrite(body, [&](const Stmt& stmt) -> Block {
      if (stmt->kind != StmtKind::store || stmt->buffer != tile) return {stmt};
      const Expr converted = with_load_replaced(conversion, make_cast(tile.type(), stmt->value));
      return {make_store(buffer.tensor, stmt->indices, simplify(make_cast(buffer.tensor.type(), converted)), stmt->stage)};
    });
  }
}

Block specialize_interiors(const Block& body) {
  Block result;
  for (const Stmt& stmt : body) {
    if (const Conditions conditions(stmt); stmt->kind == StmtKind::loop && conditions.are_worth_hoisting()) {
      append(result, conditions.specialize(stmt));
    } else {
      result.push_back(with_body(stmt, specialize_interiors(stmt->body)));
    }
  }
  return result;
}

FlatKernel prepare_for_cpu(const Kernel& kernel) {
  FlatKernel flat = flatten(kernel);
  convert_tiles(flat.kernel);
  flat.kernel.body = specialize_interiors(flat.kernel.body);
  return flat;
}

}  // namespace weft::ir
