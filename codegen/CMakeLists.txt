weft_sources_in(sources . opencl passes plan)
weft_add_library(codegen ${sources})
target_link_libraries(weft_codegen PUBLIC weft_schedules weft_runtime PRIVATE weft_llvm nlohmann_json::nlohmann_json)
