#include "tests/property/random_layers.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <map>

#include "autoscheduler/completion.h"
#include "autoscheduler/partition/bands.h"
#include "autoscheduler/spaces/space.h"
#include "dsl/error.h"
#include "schedules/state.h"
#include "weft/ops.h"

namespace weft::testing {
namespace {

using namespace autoscheduler;

/// Operands stay within 4 of zero, and a sum has at most 480 terms. So halves hold the first exactly, and floats the
/// second.
class Layers {
 public:
  explicit Layers(Random& random) : random_(random) {}

  RandomPipeline draw(std::uint64_t seed) {
    const bool convolves = random_.percent(40);
    Tensor data = convolves ? input({random_.between(1, 2), random_.between(5, 11), random_.between(6, 12), width(6)})
                            : input({random_.between(1, 2), length(), width(20)});
    for (int count = random_.between(1, 3); count > 0; --count) {
      const Tensor sums = convolves ? convolution(data) : product(data);
      const std::vector<Axis> axes = axes_of(sums.shape());
      Expr value = sums.at(ir::as_exprs(axes));
      if (random_.percent(50)) value = value + cast(f32, operand({sums.shape().back()})(axes.back()));
      if (count > 1 || random_.percent(50)) value = narrow(value - 7 * floor(value / 7) - 3);
      data = compute(name("layer"), axes, value);
    }
    std::vector<Buffer> values;
    for (const Tensor& tensor : inputs_) values.push_back(small_integers(f16, tensor.shape(), random_.next()));
    return {Pipeline("layers", inputs_, {data}),
            values,
            {},
            fmt::format("testing::Random random{{{}u}};\nconst auto [pipeline, inputs, params, cpp] = "
                        "testing::random_layers(random);\n",
                        seed)};
  }

 private:
  std::string name(const char* kind) { return kind + std::to_string(names_++); }
  std::int64_t length() { return random_.percent(50) ? 32 * random_.between(1, 5) : random_.between(32, 140); }
  /// Mostly whole loads of 16 bytes, and up to `most` of them.
  std::int64_t width(int most) {
    return 8 * random_.between(2, most) - (random_.percent(25) ? random_.between(1, 7) : 0);
  }

  static std::vector<Axis> axes_of(const Shape& shape) {
    std::vector<Axis> axes;
    for (const std::int64_t extent : shape) axes.emplace_back("i" + std::to_string(axes.size()), extent);
    return axes;
  }

  Tensor input(const Shape& shape) { return inputs_.emplace_back(placeholder(name("input"), f16, shape)); }
  Tensor operand(const Shape& shape) {
    if (random_.percent(40)) return input(shape);
    return constant(name("weights"), small_integers(f16, shape, random_.next()));
  }

  Tensor product(const Tensor& data) {
    const bool data_transposed = data.shape()[1] <= 160 && data.shape()[2] >= 32 && random_.percent(25);
    const bool transposed = random_.percent(50);
    const Axis b{"b", data.shape()[0]}, m{"m", data.shape()[data_transposed ? 2 : 1]}, n{"n", width(18)};
    const Axis k{"k", data.shape()[data_transposed ? 1 : 2]};
    const Tensor weights = operand(transposed ? Shape{n.extent(), k.extent()} : Shape{k.extent(), n.extent()});
    const Expr left = data_transposed ? data(b, k, m) : data(b, m, k),
               right = transposed ? weights(n, k) : weights(k, n);
    return compute(name("sums"), {b, m, n}, sum({k}, cast(f32, left) * cast(f32, right)));
  }

  Tensor convolution(const Tensor& data) {
    const std::int64_t side = random_.one_of({1, 2, 3}), border = side / 2;
    const Tensor padded =
        border == 0 ? data : pad(name("padded"), data, {{0, border, border, 0}, {0, border, border, 0}});
    const int stride = data.shape()[1] * data.shape()[2] > 100 ? random_.between(1, 2) : 1;
    const auto outputs = [&](int d) { return (padded.shape()[d] - side) / stride + 1; };
    const int groups = data.shape()[3] % 2 == 0 && random_.percent(25) ? 2 : 1;
    const Axis b{"b", data.shape()[0]}, y{"y", outputs(1)}, x{"x", outputs(2)}, f{"f", groups * width(6 / groups)};
    const Axis ky{"ky", side}, kx{"kx", side}, c{"c", data.shape()[3] / groups};
    const Expr channel = groups == 1 ? c : f / (f.extent() / groups) * c.extent() + c;
    const Tensor filter = operand({side, side, c.extent(), f.extent()});
    const Expr term = cast(f32, padded(b, y * stride + ky, x * stride + kx, channel)) * cast(f32, filter(ky, kx, c, f));
    return compute(name("sums"), {b, y, x, f}, sum({ky, kx, c}, term));
  }

  Random& random_;
  std::vector<Tensor> inputs_;
  int names_ = 0;
};

ir::Trace random_trace(const Task& task, const Target& target, Random& random) {
  const std::unique_ptr<Space> space = make_space(task, target);
  for (int attempt = 0; attempt < 2000; ++attempt) {
    Config config;
    for (const Knob& knob : space->knobs()) config.push_back(random.one_of(knob.values));
    if (space->estimate(config)) return space->schedule(config).state().trace;
  }
  return space->schedule(best_configs(*space, 1)[0]).state().trace;
}

}  // namespace

RandomPipeline random_layers(Random& random) {
  const std::uint64_t seed = random.state();
  return Layers(random).draw(seed);
}

std::set<std::string> schedule_from_spaces(Schedule& schedule, const Target& target, Random& random) {
  std::map<std::string, Tuned> records;
  const bool prefers_chains = random.percent(50);
  std::vector<Choice> choices;
  for (const Band& band : find_bands(schedule, target))
    std::ranges::copy(find_choices(band.schedule, target, band.typical), std::back_inserter(choices));
  for (const Choice& choice : choices) {
    for (const std::vector<Task>& way : choice.alternatives) {
      for (const Task& task : way) {
        // Rewrites round differently, and the comparison is exact.
        const double microseconds = task.rewrite ? INFINITY
                                    : task.has(Trait::softmax)
                                        ? random.between(1, 9)
                                        : random.between(100, 400) * (task.multiplies_tiles ? 1 : 2) *
                                              (task.is_chained == prefers_chains ? 1 : 2);
        records[task.key] = {[&random, &target, task] { return random_trace(task, target, random); }, microseconds};
      }
    }
  }
  complete_schedule(schedule, target, [&](const std::string& key) { return std::optional(records.at(key)); });
  std::set<std::string> primitives;
  for (const ir::StageState& stage : schedule.state().stages) {
    if (stage.chained) primitives.insert("chain");
    if (stage.streams) primitives.insert("stream");
    for (const ir::Loop& loop : stage.loops) {
      if (loop.intrinsic == Intrinsic::half_run) {
        primitives.insert("tensorize(half_run)");
      } else if (loop.intrinsic) {
        primitives.insert(loop.intrinsic == Intrinsic::matrix ? "tensorize(matrix)" : "tensorize(group_matrix)");
      }
    }
  }
  return primitives;
}

}  // namespace weft::testing
