#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/backend.h"
#include "runtime/lengths.h"

namespace weft::runtime {

/// The state of one loaded plan. The back end stores it, and `lengths` holds those that it keeps.
class KeptState {
 public:
  /// Resets it. The back end must outlive this.
  explicit KeptState(Backend& backend);

  /// Only those of the source `state` mean anything.
  const Lengths& lengths() const { return lengths_; }
  /// Throws if a run that failed has left the state part old and part new.
  void require_whole() const;

  /// The state is not whole from the one until the other, which takes the lengths of the run.
  void begin_run() { is_whole_ = false; }
  void end_run(const Lengths& of_run);

  void reset();
  /// Each takes one dense tensor in host memory for each of the plan's, and waits.
  void read(std::span<const DLTensor> tensors) const;
  void write(std::span<const DLTensor> tensors);

 private:
  void store(const Lengths& lengths, std::span<const CheckedTensor> tensors);

  Backend* backend_;
  Lengths lengths_;
  bool is_whole_ = false;
  uint64_t known_failures_ = 0;
};

}  // namespace weft::runtime
