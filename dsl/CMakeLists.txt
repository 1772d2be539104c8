weft_sources_in(sources . ops)
weft_add_library(dsl ${sources})
target_link_libraries(weft_dsl PUBLIC fmt::fmt PRIVATE nlohmann_json::nlohmann_json)
