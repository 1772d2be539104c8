#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <string>
#include <vector>

#include "weft/diagnostic.h"

namespace weft::testing {

/// What `action` throws. The code is "accepted" if it throws nothing.
inline Diagnostic refusal(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.diagnostic();
  }
  return {.code = "accepted"};
}

/// Whether the diagnostic has this code, and each of `phrases` in its text.
inline ::testing::AssertionResult says(const Diagnostic& diagnostic, const std::string& code,
                                       const std::vector<std::string>& phrases) {
  const std::string text = diagnostic.str();
  if (diagnostic.code != code) return ::testing::AssertionFailure() << "expected " << code << ", not:\n" << text;
  for (const std::string& phrase : phrases) {
    if (text.find(phrase) == std::string::npos)
      return ::testing::AssertionFailure() << "no \"" << phrase << "\" in:\n" << text;
  }
  return ::testing::AssertionSuccess();
}

}  // namespace weft::testing
