// The .json file that a kernel library exports: that of to_json(pipelines), with what a pipeline does not hold.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/plan.h"
#include "weft/schedule.h"

namespace weft::codegen {

/// By the name of an input or output.
using Quantizations = std::map<std::string, runtime::Quantization>;

struct LibraryEntry {
  Pipeline pipeline;
  std::optional<Schedule> schedule;  // the user's own: to be compiled as it is, and not tuned
  Quantizations quantization;
  std::string target;  // the word of --target that it was defined for; empty if it serves all of the library's
};

std::string library_to_json(const std::vector<LibraryEntry>& entries);
/// Also reads a plain file of pipelines.
std::vector<LibraryEntry> library_from_json(std::string_view json);

}  // namespace weft::codegen
