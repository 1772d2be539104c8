weft_add_library(schedules
  bindings.cpp fixes.cpp images.cpp print.cpp loop_ir.cpp loop_primitives.cpp lower.cpp nests.cpp placement_primitives.cpp reductions.cpp regions.cpp
  intrinsics.cpp
  staging_primitives.cpp state.cpp storage.cpp target.cpp trace.cpp)
target_link_libraries(weft_schedules PUBLIC weft_dsl PRIVATE nlohmann_json::nlohmann_json)
include(verify/sources.cmake)
target_sources(weft_schedules PRIVATE cpu_target.cpp)
include(rewrites/sources.cmake)
