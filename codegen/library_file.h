// The .json file that a kernel library exports: that of to_json(pipelines), with any hand schedules beside them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/schedule.h"

namespace weft::codegen {

struct LibraryEntry {
  Pipeline pipeline;
  std::optional<Schedule> schedule;  // the user's own: to be compiled as it is, and not tuned
};

std::string library_to_json(const std::vector<LibraryEntry>& entries);
/// Also reads a plain file of pipelines.
std::vector<LibraryEntry> library_from_json(std::string_view json);

}  // namespace weft::codegen
