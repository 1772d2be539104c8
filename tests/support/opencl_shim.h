// An OpenCL 1.1 library that forwards to the real one, counts objects, lowers limits and injects errors.
// The runtime of a program that links it uses it in place of the ICD loader.
#pragma once

#include <atomic>
#include <cstddef>

namespace weft::testing {

struct Shim {
  // What it has seen.
  std::atomic<long> live_objects{0};  // creations and retains, less releases
  std::atomic<long> created_objects{0};
  std::atomic<long> source_programs{0};
  std::atomic<long> binary_programs{0};
  std::atomic<long> arguments_set{0};
  std::atomic<long> launches{0};
  std::atomic<long> flushes{0};
  std::atomic<long> waits{0};  // clFinish, and blocking reads and writes

  // How it departs from the real driver. Set these while no other thread is calling.
  struct Faults {
    const char* driver_version = nullptr;
    size_t device_threads = 0;  // what the device reports, if not 0
    size_t launch_threads = 0;  // larger groups fail at launch, if not 0
    size_t build_threads = 0;   // larger required groups fail to build, if not 0
    size_t kernel_threads = 0;  // what kernels report, if not 0, though larger groups run
    size_t buffer_bytes = 0;    // larger buffers are refused, if not 0
    int launch_status = -54;    // of such a launch: CL_INVALID_WORK_GROUP_SIZE
    const char* failing_call = nullptr;
    long failing_countdown = 0;  // if not 0, the call that many from now fails; releases are not counted
    int failing_status = -5;     // CL_OUT_OF_RESOURCES
    bool abort_on_call = false;
  } faults;
};

Shim& shim();

/// Puts the shim's behaviour back at the end of a scope.
struct ScopedFaults {
  explicit ScopedFaults(const Shim::Faults& faults) { shim().faults = faults; }
  ~ScopedFaults() { shim().faults = {}; }
};

}  // namespace weft::testing
