// A copy of a sum's data in the layout that its loads want: channels last, in whole vectors, with any border in place.

#include <algorithm>

#include "dsl/simplify.h"
#include "dsl/traverse.h"
#include "schedules/lengths.h"
#include "schedules/rewrites/rewrite.h"
#include "schedules/rewrites/weighted_sum.h"

namespace weft::ir {
namespace {

constexpr int64_t lanes = 4;

template <typename T>
std::vector<T> moved_last(std::vector<T> items, int position, const T& last) {
  items.erase(items.begin() + position);
  items.push_back(last);
  return items;
}

// The longest dimension of the data whose index is just a term of the sum, or -1.
int channel_dimension(const WeightedSum& sum) {
  int found = -1;
  int64_t longest = 2;
  for (int d = 0; d < std::ssize(sum.data->args); ++d) {
    const Expr index = simplify(sum.data->args[d]);
    if (!sum.data->tensor.extents()[d].is_static()) continue;
    if (index->op != Op::var || !contains(sum.terms, Axis(index->var)) || Axis(index->var).extent() < longest) continue;
    if (std::ranges::count_if(sum.data->args, [&](const Expr& other) { return uses(other, index->var.get()); }) > 1)
      continue;
    found = d;
    longest = Axis(index->var).extent();
  }
  return found;
}

}  // namespace

std::optional<Replacement> channels_last(const ScheduleState& schedule, const Tensor& stage) {
  const std::optional<WeightedSum> sum = WeightedSum::of(schedule, stage);
  const int dimension = sum ? channel_dimension(*sum) : -1;
  if (dimension < 0 || sum->terms.size() >= max_rank) return std::nullopt;
  const Axis channel(simplify(sum->data->args[dimension])->var);
  const auto whole_vectors = [&] { return make_axis(channel.name(), round_up(channel.extent(), lanes)); };
  const auto filled_out = [&](const Axis& c, const Expr& value, const Expr& past_the_end) {
    return c.extent() == channel.extent() ? value : select(c < channel.extent(), value, past_the_end);
  };
  const auto define = [&](const char* suffix, const std::vector<Axis>& axes, const Expr& body) {
    return compute(stage.name() + suffix, axes, body, stage->where);
  };

  const Tensor& source = sum->data->tensor;
  std::vector<Axis> axes;
  for (const Extent& extent : source.extents())
    axes.push_back(make_loop_axis("i" + std::to_string(axes.size()), extent));
  const Axis c = axes[dimension] = whole_vectors();
  const Tensor copy =
      define(".channels_last", moved_last(axes, dimension, c),
             filled_out(c, make_load(source, as_exprs(axes), sum->data->where), make_int(source.type(), 0)));

  const int position = index_of(sum->terms, channel);
  const std::vector<Axis> old_terms = moved_last(sum->terms, position, channel);
  const auto new_terms = [&] { return moved_last(copies_of(sum->terms), position, whole_vectors()); };
  axes = new_terms();
  const Axis f = copies_of({sum->filter_axis()})[0];
  const Expr weight = at_point(at_point(sum->weight, old_terms, as_exprs(axes)), {sum->filter_axis()}, {f});
  const Expr padded_weight = filled_out(axes.back(), weight, sum->zero_weight);
  axes.push_back(f);
  const Tensor weights = define(".channels_last_weights", axes, padded_weight);

  const std::vector<Axis> terms = new_terms();
  const std::vector<Axis> old_axes = moved_last(stage->axes, sum->filter, sum->filter_axis());
  axes = copies_of(old_axes);
  const Expr data = make_load(copy, moved_last(sum->data->args, dimension, Expr(channel)), sum->data->where);
  std::vector<Expr> weight_index = as_exprs(terms);
  weight_index.emplace_back(axes.back());
  const Tensor sums =
      define(".channels_last_sum", axes,
             sum->sum_of(terms, at_point(at_point(data, old_terms, as_exprs(terms)), old_axes, as_exprs(axes)),
                         make_load(weights, weight_index)));

  Replacement result{
      .bodies = {sum->with_total(make_load(sums, as_exprs(old_axes)))}, .kernels = {copy}, .weights = weights};
  // Inlined, the sum would take the stage's own order of axes again.
  if (sum->filter + 1 < stage.rank()) result.kernels.push_back(sums);
  return result;
}

}  // namespace weft::ir
