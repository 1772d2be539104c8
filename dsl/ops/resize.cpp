// Resizing, by tables and by formulas.

#include <algorithm>
#include <cmath>

#include "dsl/ops/movement.h"
#include "dsl/ops/support.h"

namespace weft::ops {
namespace {

// One element of the input, and its weight unless it is copied.
struct Term {
  std::vector<Expr> index;
  Expr weight;

  Term with_tap(int axis, const Expr& position, const Expr& tap_weight) const {
    Term term = *this;
    term.index[axis] = position;
    if (tap_weight.defined()) term.weight = weight.defined() ? weight * tap_weight : tap_weight;
    return term;
  }
};

Expr weighted_sum(const Tensor& input, const std::vector<Term>& terms, const std::vector<Axis>& reduced) {
  if (!terms[0].weight.defined()) return input.at(terms[0].index);
  Expr total;
  for (const Term& term : terms) {
    const Expr part = widen(input.at(term.index)) * term.weight;
    total = total.defined() ? total + part : part;
  }
  return cast(input.type(), reduced.empty() ? total : sum(reduced, total));
}

// The input position of each tap of an axis, as a function of the tap's place in the table.
Expr tap_position(const std::string& name, const Taps& taps, std::int64_t extent, const Expr& place) {
  std::vector<double> positions = taps.positions;
  for (double& p : positions) p = p > 0 ? std::min(p, static_cast<double>(extent - 1)) : 0;
  // Enlarging by a whole factor needs no table, and leaves the read affine.
  const std::int64_t factor = std::max<std::int64_t>(std::ssize(positions) / extent, 1);
  bool repeats = true;
  for (std::int64_t i = 0; i < std::ssize(positions); ++i)
    repeats &= static_cast<std::int64_t>(positions[i]) == i / factor;
  if (repeats) return place / factor;
  return clamp(lookup(fmt::format("{}.positions{}", name, taps.axis), i32, positions, place), 0, extent - 1);
}

}  // namespace

Tensor resample(const std::string& name, const Tensor& input, const std::vector<Taps>& taps) {
  Extents shape = input.extents();
  for (const Taps& t : taps) {
    shape.at(t.axis) = std::ssize(t.positions) / t.count;
    if (!t.weights.empty() && !is_float(input.type()))
      refuse(name, "interpolates floats, not " + to_string(input.type()));
  }
  return generate(name, shape, [&](const std::vector<Expr>& index) {
    if (element_count(input.extents().max()) == 0) return scalar(input.type(), 0);
    std::vector<Term> terms{{index}};
    std::vector<Axis> reduced;
    for (const Taps& t : taps) {
      // Two taps are written out, which keeps bilinear resizing free of reductions.
      std::vector<Expr> choices{0, 1};
      choices.resize(std::min(t.count, 2));
      if (t.count > 2) choices = {reduced.emplace_back(fmt::format("k{}", t.axis), t.count)};
      std::vector<Term> next;
      for (const Expr& choice : choices) {
        const Expr place = index[t.axis] * t.count + choice;
        const Expr position = tap_position(name, t, static_extent(name, input, t.axis), place);
        const Expr weight =
            t.weights.empty() ? Expr() : lookup(fmt::format("{}.weights{}", name, t.axis), f32, t.weights, place);
        for (const Term& term : terms) next.push_back(term.with_tap(t.axis, position, weight));
      }
      terms = std::move(next);
    }
    return weighted_sum(input, terms, reduced);
  });
}

Tensor resize(const std::string& name, const Tensor& input, const std::vector<Scaling>& scalings) {
  Extents shape = input.extents();
  for (const Scaling& scaling : scalings) shape.at(scaling.axis) = scaling.size;
  return generate(name, shape, [&](const std::vector<Expr>& index) {
    std::vector<Term> terms{{index}};
    for (const Scaling& scaling : scalings) {
      const Extent last = input.extents()[scaling.axis] - 1;
      const Expr source = scaling.source(index[scaling.axis]);
      if (!is_float(source.type())) {
        for (Term& term : terms) term.index[scaling.axis] = clamp(source, 0, last);
        continue;
      }
      if (!is_float(input.type())) refuse(name, "interpolates floats, not " + to_string(input.type()));
      const Expr fraction = source - floor(source);
      std::vector<Term> next;
      for (const int tap : {0, 1}) {
        const Expr position = clamp(cast(i32, floor(source) + tap), 0, last),
                   weight = tap == 0 ? 1 - fraction : fraction;
        for (const Term& term : terms) next.push_back(term.with_tap(scaling.axis, position, weight));
      }
      terms = std::move(next);
    }
    Expr value = weighted_sum(input, terms, {});
    for (const Scaling& scaling : scalings) value = unless_empty(input, scaling.axis, scaling.axis + 1, value);
    return value;
  });
}

}  // namespace weft::ops
