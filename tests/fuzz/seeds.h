#pragma once

#include <cstdlib>
#include <fstream>
#include <string>

namespace weft::testing {

/// Returns `contents`, and also leaves them in the folder that scripts/fuzz names when it runs a test for its files.
inline std::string kept_as_seed(std::string contents) {
  if (const char* folder = std::getenv("WEFT_FUZZ_SEEDS")) {
    std::ofstream(folder + ("/" + std::to_string(std::hash<std::string>{}(contents))), std::ios::binary) << contents;
  }
  return contents;
}

}  // namespace weft::testing
