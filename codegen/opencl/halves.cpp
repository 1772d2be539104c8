#include "codegen/opencl/halves.h"

#include <cmath>

namespace weft::opencl {

using namespace ir;

namespace {

// A device may flush smaller halves to zero.
constexpr double least_normal_half = 0x1p-14;

// Both functions give an f16 expression, or an undefined one.
class Narrower {
 public:
  /// `e`, rounded. An f32 has over twice the digits of an f16, so rounding a result twice is rounding it once.
  Expr rounded(const Expr& e) {
    if (const auto known = rounded_.find(e); known != rounded_.end()) return known->second;
    const bool is_arithmetic = e->op == Op::add || e->op == Op::sub || e->op == Op::mul;
    // Rounding keeps order and sign, so it may come before a choice as well as after.
    return rounded_[e] = e.type() == f16 ? e
                         : is_arithmetic ? with_operands(e, &Narrower::exact)
                         : is_choice(e)  ? with_operands(e, &Narrower::rounded)
                                         : exact(e);
  }

 private:
  Expr exact(const Expr& e) {
    if (e.type() == f16) return e;
    if (e->op == Op::cast && e->args[0].type() == f16) return e->args[0];
    if (e->op == Op::constant) {
      const Expr half = make_cast(f16, e);
      const double size = std::abs(e->value.real);
      return half->value.real == e->value.real && (size == 0 || size >= least_normal_half) ? half : Expr();
    }
    if (const auto known = exact_.find(e); known != exact_.end()) return known->second;
    return exact_[e] = is_choice(e) ? with_operands(e, &Narrower::exact) : Expr();
  }

  static bool is_choice(const Expr& e) {
    return e->op == Op::min || e->op == Op::max || e->op == Op::neg || e->op == Op::abs || e->op == Op::select ||
           e->op == Op::broadcast || e->op == Op::lanes;
  }

  Expr with_operands(const Expr& e, Expr (Narrower::*narrow)(const Expr&)) {
    std::vector<Expr> args = e->args;
    for (size_t i = e->op == Op::select; i < args.size(); ++i) {
      args[i] = (this->*narrow)(args[i]);
      if (!args[i].defined()) return {};
    }
    return finish({.op = e->op, .type = f16, .lanes = e->lanes, .args = std::move(args)});
  }

  ExprMap<Expr> rounded_;
  ExprMap<Expr> exact_;
};

}  // namespace

Block narrow_to_halves(const Block& body) {
  Narrower narrower;
  return rewrite_exprs(body, [&](const Expr& root) {
    return rewrite(root, [&](const Expr& e) {
      // A check needs the value as it was before rounding.
      if (e->op != Op::cast || e.type() != f16 || e->check || !is_float(e->args[0].type())) return e;
      const Expr half = narrower.rounded(e->args[0]);
      return half.defined() ? half : e;
    });
  });
}

}  // namespace weft::opencl
