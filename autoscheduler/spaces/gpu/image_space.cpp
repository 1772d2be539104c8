// What images add to any space: vectors of at least a texel, and three places for the weights.

#include <algorithm>
#include <climits>

#include "autoscheduler/partition/structure.h"
#include "autoscheduler/spaces/gpu/image_space.h"
#include "dsl/error.h"
#include "schedules/lower/images.h"

namespace weft::autoscheduler {
namespace {

// Weights up to this size do best in constant memory, and larger ones in an image, by what other phone runtimes do.
constexpr int64_t small_weights_bytes = 3072;
constexpr double other_memory_penalty = 1.1;

int64_t bytes_of(const Tensor& tensor) {
  return element_count(tensor.shape()) * static_cast<int64_t>(size_of(tensor.type()));
}

class ImageSpace : public Space {
 public:
  ImageSpace(std::unique_ptr<Space> inner, const Task& task, Target target)
      : inner_(std::move(inner)),
        target_(std::move(target)),
        output_(task.pipeline.outputs()[0]),
        knobs_(inner_->knobs()) {
    const bool reads_texels =
        task.has(Trait::image) && output_.rank() > 0 && output_.shape().back() % ir::texel_channels == 0;
    if (reads_texels || task.is(Trait::image, output_)) keep_texels_whole();
    if (target_.fast_images && !task.has(Trait::row_total)) find_weights(Structure(task));
    if (weights_.empty()) return;
    Knob memories{"weights", {static_cast<int>(Memory::global)}};
    int64_t bytes = 0;
    for (const Expr& weights : weights_) bytes += bytes_of(weights->tensor);
    const auto offer = [&](Memory memory, bool is_best) {
      memories.values.push_back(static_cast<int>(memory));
      if (is_best) best_memory_ = memory;
    };
    if (bytes <= target_.constant_bytes / 4 && std::ssize(weights_) <= target_.max_constant_arguments)
      offer(Memory::constant, bytes <= small_weights_bytes);
    if (is_float(weights_[0].type()) && ir::fits_image(bytes, target_))
      offer(Memory::image, best_memory_ == Memory::global);
    knobs_.push_back(memories);
  }

  const std::vector<Knob>& knobs() const override { return knobs_; }

  std::optional<Estimate> estimate(const Config& config) const override {
    std::optional<Estimate> estimate = inner_->estimate(inner_part(config));
    if (!estimate || weights_.empty()) return estimate;
    if (static_cast<Memory>(config.back()) != best_memory_) estimate->cycles *= other_memory_penalty;
    return estimate;
  }

  Schedule schedule(const Config& config) const override {
    Schedule s = inner_->schedule(inner_part(config));
    const Memory memory = weights_.empty() ? Memory::global : static_cast<Memory>(config.back());
    if (memory == Memory::global) return s;
    for (const Expr& weights : weights_) {
      const Tensor packed = packed_copy(s, weights);
      if (!packed.defined()) continue;
      const bool fits = memory == Memory::image ? is_float(packed.type()) : bytes_of(packed) <= target_.constant_bytes;
      if (fits) s[packed].store_in(memory);
    }
    return s;
  }

 private:
  Config inner_part(const Config& config) const { return {config.begin(), config.end() - !weights_.empty()}; }

  void keep_texels_whole() {
    std::vector<Knob> narrowed = knobs_;
    Config smallest;
    for (Knob& knob : narrowed) {
      const int least = knob.name == "lanes" ? std::min(knob.values.back(), ir::texel_channels) : INT_MIN;
      std::erase_if(knob.values, [&](int value) { return value < least; });
      smallest.push_back(knob.values[0]);
    }
    // A huge body may fit the target only as scalar code.
    if (inner_->estimate(smallest)) knobs_ = narrowed;
  }

  // The constants that the reduction reads along the output's last axis.
  void find_weights(const Structure& structure) {
    if (structure.reduced.empty() || structure.axes.empty()) return;
    for (const Access& access : structure.accesses) {
      if (access.constant && ir::uses(access.access, structure.axes.back())) weights_.push_back(access.access);
    }
  }

  // The cache that the inner space made of `weights`, or else a new one.
  Tensor packed_copy(Schedule& s, const Expr& weights) const {
    for (const ir::StageState& stage : s.state().stages) {
      if (stage.cached.defined() && stage.cached->tensor == weights->tensor)
        return stage.is_folded() ? stage.tensor : Tensor();
    }
    std::vector<Axis> loops = s.state()[output_].reduced;
    loops.insert(loops.end(), output_->axes.begin(), output_->axes.end());
    Expr access;
    ir::visit(s.state()[output_].body, [&](const Expr& e) {
      if (e->tensor == weights->tensor) access = e;
      return !access.defined();
    });
    if (!access.defined()) return {};
    std::erase_if(loops, [&](const Axis& loop) { return !ir::uses(access, loop); });
    // A copy that repeats the weights for each pixel would cost more than it saves.
    if (element_count(ir::extents_of(loops)) > element_count(weights->tensor.shape())) return {};
    try {
      return s[output_].cache_read(weights->tensor, loops);
    } catch (const Error&) {
      return {};  // they are read in several ways
    }
  }

  std::unique_ptr<Space> inner_;
  Target target_;
  Tensor output_;
  std::vector<Knob> knobs_;
  std::vector<Expr> weights_;
  Memory best_memory_ = Memory::global;
};

}  // namespace

std::unique_ptr<Space> with_images(std::unique_ptr<Space> space, const Task& task, const Target& target) {
  if (!target.fast_images && !task.has(Trait::image)) return space;
  return std::make_unique<ImageSpace>(std::move(space), task, target);
}

}  // namespace weft::autoscheduler
