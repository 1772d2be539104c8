#include "codegen/library_file.h"

#include <nlohmann/json.hpp>

namespace weft::codegen {

std::string library_to_json(const std::vector<LibraryEntry>& entries) {
  std::vector<Pipeline> pipelines;
  nlohmann::json schedules = nlohmann::json::object();
  for (const LibraryEntry& entry : entries) {
    pipelines.push_back(entry.pipeline);
    if (entry.schedule) schedules[entry.pipeline.name()] = nlohmann::json::parse(entry.schedule->to_json());
  }
  nlohmann::json file = nlohmann::json::parse(to_json(pipelines));
  file["schedules"] = std::move(schedules);
  return file.dump();
}

std::vector<LibraryEntry> library_from_json(std::string_view json) {
  // First, as it words the errors for a file that is not ours.
  const std::vector<Pipeline> pipelines = pipelines_from_json(json);
  const nlohmann::json schedules = nlohmann::json::parse(json).value("schedules", nlohmann::json::object());
  std::vector<LibraryEntry> entries;
  for (const Pipeline& pipeline : pipelines) {
    entries.push_back({pipeline});
    const auto trace = schedules.find(pipeline.name());
    if (trace != schedules.end()) entries.back().schedule = Schedule::from_json(pipeline, trace->dump());
  }
  return entries;
}

}  // namespace weft::codegen
