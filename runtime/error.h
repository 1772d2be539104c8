#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "weft/runtime.h"

namespace weft::runtime {

/// What the runtime throws. The C ABI turns it into its status and weft_last_error().
class Error : public std::runtime_error {
 public:
  Error(weft_status status, const std::string& message) : std::runtime_error(message), status_(status) {}

  weft_status status() const { return status_; }
  /// True if the device or driver is at fault, false if the caller's input is.
  bool is_device_failure() const {
    return status_ != WEFT_INVALID_ARGUMENT && status_ != WEFT_INVALID_PLAN && status_ != WEFT_CHECK_FAILED;
  }

 private:
  weft_status status_;
};

/// The device would not build or launch a kernel with that many threads in a group.
class GroupSizeError : public Error {
 public:
  GroupSizeError(const std::string& message, std::string kernel, uint32_t threads, uint32_t limit)
      : Error(WEFT_GROUP_TOO_LARGE, message), kernel(std::move(kernel)), threads(threads), limit(limit) {}

  std::string kernel;
  uint32_t threads;
  uint32_t limit;  // the size to try next: below `threads`, and the driver's own figure where it gives one
};

}  // namespace weft::runtime
