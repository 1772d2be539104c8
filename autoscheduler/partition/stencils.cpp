#include "autoscheduler/partition/stencils.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <utility>

#include "autoscheduler/partition/hints.h"
#include "autoscheduler/partition/reach.h"
#include "autoscheduler/partition/structure.h"
#include "dsl/simplify.h"
#include "schedules/lower/folds.h"

namespace weft::autoscheduler {

using namespace ir;

namespace {

// Each is a way to cut: a chain takes in the stages that it needs no more than this many more pixels of, in a row.
constexpr double halo_limits[] = {72, 24, 10, 4, 0.5};
constexpr size_t max_stages = 64;
constexpr int64_t max_terms = 1024;
// A smaller image is one tile, and its kernels are mostly the time to start them.
constexpr int64_t least_elements = 256;
constexpr int64_t least_columns = 16;
// A product with more rows and more columns than this is a layer, which wants a tile of totals.
constexpr int64_t max_thin_side = 4;
constexpr int64_t max_block_side = 16;
constexpr int64_t max_operand_ratio = 8;
constexpr int64_t least_batch_of_pixels = 1024;
constexpr int64_t max_tap_distance = 16;

bool has(const std::vector<Tensor>& tensors, const Tensor& tensor) { return std::ranges::count(tensors, tensor) > 0; }
const Tensor& root_of(const Task& task) { return task.originals.back(); }

// A filter with weights or a colour matrix is a contraction too, but has little to reuse.
bool is_layer(const Structure& structure) {
  if (!structure.contraction) return false;
  const Contraction& product = *structure.contraction;
  // So has a transform of small blocks, such as a DCT, whose blocks are a batch of products.
  if (structure.has_new_loops() && std::max(points(product.columns), structure.terms()) <= max_block_side) return false;
  if (std::min(points(product.rows), points(product.columns)) > max_thin_side) return true;
  const int64_t largest =
      std::max(element_count(product.a.access->tensor.shape()), element_count(product.b.access->tensor.shape()));
  return points(product.batch) < least_batch_of_pixels && largest > max_operand_ratio * points(structure.axes);
}

// Whether neighbouring outputs along `axis` read some of the same elements.
bool slides_along(const Structure& structure, const Axis& axis) {
  bool found = false;
  std::map<std::pair<const TensorNode*, size_t>, int64_t> offsets;
  visit(structure.schedule.state()[structure.output].body, [&](const Expr& e) {
    for (size_t d = 0; e->op == Op::load && d < e->args.size(); ++d) {
      if (e->args[d]->has_load || !uses(e->args[d], axis)) continue;
      const Expr index = straightened(simplify(e->args[d]));
      const int64_t offset = Linear::of(index).constant;
      const int64_t distance = offsets.try_emplace({e->tensor.node(), d}, offset).first->second - offset;
      found |= (distance != 0 && std::abs(distance) <= max_tap_distance) ||
               std::ranges::any_of(structure.reduced, [&](const Axis& k) { return uses(index, k); });
    }
    return !found && e->has_load;
  });
  return found;
}

struct Kernel {
  size_t choice;
  Task task;
  std::vector<Tensor> stages;  // of the whole pipeline, the root last
  bool slides_along_columns = false;
};

// Nothing for a kernel that has a space of its own, or whose windows lie across many channels, as a network's do.
std::optional<Kernel> as_stencil(size_t choice, const Task& task, const Structure& structure) {
  const ImageAxes axes(structure.axes);
  if (task.has(Trait::row_total) || task.has(Trait::local) || structure.output->body->has_sweep ||
      structure.terms() > max_terms || !is_static(structure.reduced) || points(structure.axes) < least_elements ||
      !axes.column)
    return std::nullopt;
  Kernel kernel{choice, task, {}, slides_along(structure, *axes.column)};
  const auto slides = [&](const Axis& axis) { return slides_along(structure, axis); };
  if (!kernel.slides_along_columns && std::ranges::count_if(structure.axes, slides) > 1) return std::nullopt;
  for (const Tensor& stage : task.pipeline.stages()) kernel.stages.push_back(original_of(task, stage));
  return kernel;
}

int load_sites(const Task& task, const Tensor& stage) {
  int sites = 0;
  for (const Tensor& reader : task.pipeline.stages()) {
    visit(reader->body, [&](const Expr& e) {
      if (e->op == Op::load && e->tensor == stage) sites += reader->body->has_reduce ? 2 : 1;
      return e->has_load;
    });
  }
  return sites;
}

class ChainFinder {
 public:
  ChainFinder(const ScheduleState& schedule, const std::vector<Role>& roles, const Target& target, const CutChain& cut,
              std::vector<Choice>& choices)
      : schedule_(schedule), roles_(roles), target_(target), cut_(cut), choices_(choices) {}

  void run() {
    find_kernels();
    Chain all;
    for (const Kernel& kernel : kernels_) all.push_back(&kernel);
    for (const Chain& run : cut_into_chains(all, halo_limits[0])) offer(run);
    std::erase_if(choices_, [](const Choice& choice) { return choice.alternatives.empty(); });
  }

 private:
  using Chain = std::vector<const Kernel*>;  // in launch order

  void find_kernels() {
    for (const Choice& choice : choices_) {
      for (const Task& task : choice.alternatives[0]) is_network_ |= is_layer(Structure(task));
    }
    // With no layer, a producer that could be fused with its reader is better left to a chain.
    for (Choice& choice : is_network_ ? std::vector<Choice>{} : std::exchange(choices_, {})) {
      for (Task& task : choice.alternatives[0])
        choices_.push_back({{{std::move(task)}}, choice.importance, choice.repeat});
    }
    for (size_t i = 0; i < choices_.size(); ++i) {
      if (choices_[i].alternatives.size() > 1 || choices_[i].repeat.defined()) continue;
      const Task& task = choices_[i].alternatives[0][0];
      const Structure structure(task);
      const bool is_state = schedule_[root_of(task)].is_result && !schedule_[root_of(task)].is_output;
      if (is_state || is_layer(structure)) continue;
      if (std::optional<Kernel> kernel = as_stencil(i, task, structure)) kernels_.push_back(std::move(*kernel));
    }
  }

  // Whether each reader of `stage` is one of `stages`, and is in no other kernel.
  bool is_read_only_by(const Tensor& stage, const std::vector<Tensor>& stages) const {
    return std::ranges::all_of(schedule_.readers_of(stage), [&](const Tensor& reader) {
      return has(stages, reader) &&
             (roles_[schedule_.number_of(reader)] == Role::root || is_read_only_by(reader, stages));
    });
  }

  bool can_leave_memory(const Tensor& stage) const {
    const StageState& state = schedule_[stage];
    return !state.is_result && !state.window && !state.memory && state.layout.empty() && state.padding.empty() &&
           !is_kept_at_root(schedule_, stage);
  }

  // Each after its readers.
  Reaches reaches_in(const Tensor& root, std::vector<Tensor> stages) const {
    std::ranges::sort(stages, std::greater{}, [&](const Tensor& stage) { return schedule_.number_of(stage); });
    Reaches reaches(root, root.axes());
    for (const Tensor& stage : stages) reaches.add_reads(stage, without_markers(schedule_[stage].body));
    return reaches;
  }

  // The pixels of the output's rows or columns by which its tiles overlap in `stage`.
  static double halo_of(const Reaches& reaches, const Tensor& stage, const ImageAxes& axes) {
    double halo = 0;
    for (const std::optional<Axis>& axis : {axes.row, axes.column}) {
      const Reach* reach = reaches.along(stage, axis);
      if (axis && (reach == nullptr || reach->scale <= 0)) return INFINITY;
      if (axis) halo = std::max(halo, (reach->high - reach->low + 1) / reach->scale - 1);
    }
    return halo;
  }

  // Takes the last of `kernels`, and those that can join it.
  Chain take_chain(Chain& kernels, double halo_limit) const {
    Chain chain{kernels.back()};
    kernels.pop_back();
    std::vector<Tensor> stages = chain[0]->stages;
    const Tensor root = stages.back();
    const ImageAxes axes(root.axes());
    size_t inputs = chain[0]->task.pipeline.inputs().size();
    for (size_t i = kernels.size(); i-- > 0;) {
      const Kernel& kernel = *kernels[i];
      const Tensor& stage = kernel.stages.back();
      // An input may take two arguments.
      const size_t more_inputs = inputs + kernel.task.pipeline.inputs().size() - 1;
      if (stages.size() + kernel.stages.size() > max_stages || 3 * std::ssize(chain) > target_.max_arguments ||
          3 * static_cast<int>(more_inputs) > target_.max_arguments || !can_leave_memory(stage) ||
          schedule_.readers_of(stage).empty() || !is_read_only_by(stage, stages) ||
          halo_of(reaches_in(root, stages), stage, axes) > halo_limit)
        continue;
      inputs = more_inputs;
      for (const Tensor& own : kernel.stages) {
        if (!has(stages, own)) stages.push_back(own);
      }
      chain.insert(chain.begin(), &kernel);
      kernels.erase(kernels.begin() + static_cast<int>(i));
    }
    return chain;
  }

  std::vector<Chain> cut_into_chains(Chain kernels, double halo_limit) const {
    std::vector<Chain> chains;
    while (!kernels.empty()) chains.insert(chains.begin(), take_chain(kernels, halo_limit));
    return chains;
  }

  // A lone kernel gains only from the loops that suit an image, and on a CPU from vectors of more than a float's lanes.
  bool has_chain_space(const Chain& chain) const {
    const Tensor& root = chain.back()->stages.back();
    const ImageAxes axes(root.axes());
    const bool is_narrow = target_.is_cpu() && !is_network_ && !is_float(root.type()) && size_of(root.type()) < 4;
    return axes.column->extent() >= least_columns && (chain.size() > 1 || chain[0]->slides_along_columns ||
                                                      !axes.channels.empty() || !axes.planes.empty() || is_narrow);
  }

  Task task_of(const Chain& chain) const {
    std::vector<Tensor> members;
    for (size_t i = 0; i + 1 < chain.size(); ++i) members.push_back(chain[i]->stages.back());
    Task task = cut_(chain.back()->stages.back(), members);
    task.label += " (by tiles)";
    for (const Tensor& stage : task.pipeline.stages()) {
      const bool has_kernel = roles_[schedule_.number_of(original_of(task, stage))] == Role::root;
      const bool is_reread = !task.is(Trait::shared, stage) && !stage->body->has_reduce &&
                             operation_count(stage->body) == 0 && load_sites(task, stage) > 1;
      if (has_kernel || is_reread) task.traits.emplace_back(stage, Trait::held);
    }
    return task;
  }

  void offer(const Chain& run) {
    if (is_network_ && std::ranges::none_of(run, &Kernel::slides_along_columns)) return;
    std::vector<std::vector<Chain>> cuts(1);
    for (const Kernel* kernel : run) cuts[0].push_back({kernel});
    for (const double limit : halo_limits) {
      if (std::vector<Chain> cut = cut_into_chains(run, limit); std::ranges::count(cuts, cut) == 0)
        cuts.push_back(std::move(cut));
    }
    std::vector<std::vector<Task>> ways(1);
    for (const Kernel* kernel : run) {
      ways[0].push_back(kernel->task);
      choices_[kernel->choice].alternatives.clear();
    }
    for (const std::vector<Chain>& cut : cuts) {
      if (std::ranges::none_of(cut, [&](const Chain& chain) { return has_chain_space(chain); })) continue;
      std::vector<Task>& way = ways.emplace_back();
      for (const Chain& chain : cut) {
        if (has_chain_space(chain)) way.push_back(task_of(chain));
        for (const Kernel* kernel : has_chain_space(chain) ? Chain{} : chain) way.push_back(kernel->task);
      }
    }
    choices_[run.back()->choice].alternatives = std::move(ways);
  }

  const ScheduleState& schedule_;
  const std::vector<Role>& roles_;
  const Target& target_;
  const CutChain& cut_;
  std::vector<Choice>& choices_;
  std::vector<Kernel> kernels_;
  bool is_network_ = false;
};

}  // namespace

void offer_stencil_chains(const ScheduleState& schedule, const std::vector<Role>& roles, const Target& target,
                          const CutChain& cut, std::vector<Choice>& choices) {
  ChainFinder(schedule, roles, target, cut, choices).run();
}

}  // namespace weft::autoscheduler
