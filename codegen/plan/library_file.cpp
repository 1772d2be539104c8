#include "codegen/plan/library_file.h"

#include "dsl/error.h"
#include "dsl/json.h"

namespace weft::runtime {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Quantization, scale, zero_point)
}

namespace weft::codegen {

using nlohmann::json;

std::string library_to_json(const std::vector<LibraryEntry>& entries) {
  std::vector<Pipeline> pipelines;
  pipelines.reserve(entries.size());
  for (const LibraryEntry& entry : entries) pipelines.push_back(entry.pipeline);
  json file = json::parse(to_json(pipelines));
  for (size_t i = 0; i < entries.size(); ++i) {
    json& stored = file["pipelines"][i];
    if (entries[i].schedule) stored["schedule"] = json::parse(entries[i].schedule->to_json());
    if (!entries[i].target.empty()) stored["target"] = entries[i].target;
    if (!entries[i].quantization.empty()) stored["quantization"] = entries[i].quantization;
  }
  return file.dump(-1, ' ', false, json::error_handler_t::replace);
}

std::vector<LibraryEntry> library_from_json(std::string_view text) {
  // First, as it words the errors for a file that is not ours.
  const std::vector<Pipeline> pipelines = pipelines_from_json(text);
  const json file = json::parse(text);
  std::vector<LibraryEntry> entries;
  for (const Pipeline& pipeline : pipelines) {
    const json& stored = file["pipelines"][entries.size()];
    LibraryEntry& entry = entries.emplace_back(LibraryEntry{pipeline});
    if (stored.contains("schedule")) entry.schedule = Schedule::from_json(pipeline, stored["schedule"].dump());
    try {
      const StrictJson quantization = stored.value("quantization", json::object());
      for (const auto& [name, fields] : quantization.items())
        entry.quantization[name] = {fields.at("scale"), fields.at("zero_point")};
      entry.target = stored.value("target", "");
    } catch (const json::exception& error) {
      fail("bad-file", {},
           fmt::format("cannot read the quantization or the target of '{}': {}", pipeline.name(), error.what()));
    }
  }
  return entries;
}

}  // namespace weft::codegen
