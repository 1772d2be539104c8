// The device memory of a loaded plan, apart from its inputs and outputs.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "runtime/opencl/driver.h"
#include "runtime/plan.h"
#include "runtime/shared_weights.h"

namespace weft::runtime {

/// What kernels only read. Each part is uploaded from the plan's constants when it is first asked for, unless another
/// plan of the context has it.
class Weights {
 public:
  Weights(const Driver& driver, SharedWeights& shared) : driver_(driver), shared_(shared) {}

  /// Those constants, each at the next multiple of `buffer_alignment`.
  cl_mem buffer(const Plan& plan, const std::vector<uint32_t>& constants);
  /// One of the plan's images that holds a constant.
  cl_mem image(const Plan& plan, size_t index);

 private:
  std::shared_ptr<void> share(const SharedWeights::Key& key, const std::function<Handle<cl_mem>()>& upload);

  const Driver& driver_;
  SharedWeights& shared_;
  std::map<std::vector<uint32_t>, std::shared_ptr<void>> buffers_;
  std::map<size_t, std::shared_ptr<void>> images_;
};

/// What kernels write for each other: the arena, and the images that hold no constant.
class Workspace {
 public:
  /// Changes the plan's arguments if the arena must be divided.
  Workspace(const Driver& driver, Plan& plan, uint64_t max_buffer_bytes);

  /// One buffer, unless the device allows none so large.
  const std::vector<Handle<cl_mem>>& arena() const { return arena_; }
  cl_mem image(size_t index) const { return images_.at(index).get(); }
  /// Those of the plan's chains, which start as zeros.
  cl_mem counters();
  void fill_arena(cl_command_queue queue, std::byte value) const;
  /// Fills it all with NaNs.
  void poison(const Plan& plan) const;

 private:
  const Driver& driver_;
  std::vector<uint64_t> arena_sizes_;
  std::vector<Handle<cl_mem>> arena_;
  Handle<cl_mem> counters_;
  std::map<size_t, Handle<cl_mem>> images_;
};

/// Sets the first `size` bytes of a buffer.
void fill_buffer(cl_command_queue queue, cl_mem buffer, uint64_t size, std::byte value);

}  // namespace weft::runtime
