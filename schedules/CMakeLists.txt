weft_sources_in(sources . lower primitives rewrites targets verify)
weft_add_library(schedules ${sources})
target_link_libraries(weft_schedules PUBLIC weft_dsl PRIVATE nlohmann_json::nlohmann_json)
