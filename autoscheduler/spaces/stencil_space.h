#pragma once

// What the spaces of a chain of stencils share: which of its stages are inlined, and what a tile needs of the others.

#include "autoscheduler/spaces/knob_space.h"
#include "autoscheduler/spaces/stencil_counts.h"

namespace weft::autoscheduler {

/// A chain with some of its stages inlined.
struct StencilPlan {
  std::vector<Tensor> inlined;
  std::vector<StencilStage> stages;  // the others, the output last
};

class StencilChain {
 public:
  /// What a load and a store cost, in operations.
  struct Prices {
    double load;
    double store;
  };
  StencilChain(const Task& task, const Structure& structure, const Target& target, const Prices& prices);

  /// The first inlines nothing. Each of the rest inlines one more stage: the one that gains most, or loses least.
  const std::vector<StencilPlan>& plans() const { return plans_; }
  /// A knob's values, for the plans.
  std::vector<int> plan_numbers() const;
  /// With the stages of `plan` inlined.
  Schedule start(const StencilPlan& plan) const;

  /// The output's reduction axes that the earlier stages have as axes too. They run outside a tile's rows and columns,
  /// so that a tile holds one step of those stages.
  const Loops& steps() const { return steps_; }
  bool follows_steps(const Tensor& stage) const;

  /// What a tile of the output needs of a tensor.
  struct Box {
    double rows = 1;
    double columns = 1;
    double others = 1;

    double elements() const { return rows * columns * others; }
  };
  Box box_of(const Tensor& tensor, double rows, double columns) const;

  const ImageAxes axes;
  const double height;  // these three are of a typical call
  const double width;
  const double images;

 private:
  bool is_step(const Tensor& stage, int dimension) const;
  ImageAxes axes_of(const Tensor& stage) const;
  /// For counting: with the dimensions of steps first in each read of a tile, whose elements then lie as they will.
  Expr reading_tiles(const Expr& body) const;
  void find_plans(const Target& target, const Prices& prices);

  const Task& task_;
  const Structure& structure_;
  Loops steps_;
  Reaches reaches_;
  std::vector<StencilPlan> plans_;
};

/// Those of a stage's reduction loops that stay loops, and those that are unrolled.
std::pair<Loops, Loops> serial_and_unrolled(const Loops& terms, double copies);

/// What a CPU's kernels take beyond their own estimates, which assume that the last cache holds all of their tensors.
double cpu_spill_cycles(const std::vector<Task>& way, const Target& target);

std::unique_ptr<Space> make_cpu_stencil_space(const Subject& subject);
std::unique_ptr<Space> make_gpu_stencil_space(const Subject& subject);

}  // namespace weft::autoscheduler
