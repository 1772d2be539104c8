// Launches that are recorded once and queued in one call, with cl_khr_command_buffer.
#pragma once

#include <memory>
#include <span>

#include "runtime/opencl/driver.h"

namespace weft::runtime {

/// A launch with a kernel object of its own, so that its arguments are set once.
struct ReadyLaunch {
  Handle<cl_kernel> kernel;
  size_t global_size;  // 0 if it is skipped
  size_t local_size;
};

/// The extension is provisional, so its functions may differ in a version that we have not read.
bool has_known_command_buffers(cl_device_id device);

class Replay {
 public:
  /// Records the launches for the driver's queue, with the arguments that they have now. Throws Error.
  Replay(const Driver& driver, std::span<const ReadyLaunch> launches);

  /// False if nothing was queued, because the driver wants the last replay to finish first. Throws Error.
  bool enqueue() const;

 private:
  std::shared_ptr<void> buffer_;
  void* enqueue_;
};

}  // namespace weft::runtime
