#pragma once

#include "dsl/error.h"
#include "runtime/error.h"

namespace weft {

/// Runs `body` for a function of the public API, whose callers know only `Error`.
template <class Body>
auto with_weft_errors(const Body& body) {
  try {
    return body();
  } catch (const runtime::Error& error) {
    if (error.status() == WEFT_CHECK_FAILED) fail("failed-check", {}, error.what());
    fail(error.is_device_failure() ? "device" : "bad-argument", {}, error.what());
  }
}

}  // namespace weft
