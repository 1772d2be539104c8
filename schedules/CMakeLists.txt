weft_sources_in(sources . lower primitives rewrites targets verify)
weft_add_library(schedules ${sources})
target_link_libraries(weft_schedules PUBLIC weft_dsl PRIVATE nlohmann_json::nlohmann_json PkgConfig::WeftIsl)
weft_optimize_sources(hot verify/formula.cpp verify/instance.cpp verify/products.cpp verify/solver.cpp)

# targets/costs/NAME.json holds the fitted constants of the built-in profile NAME.
file(GLOB cost_files CONFIGURE_DEPENDS targets/costs/*.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${cost_files})
foreach(file ${cost_files})
  cmake_path(GET file STEM LAST_ONLY profile)
  file(READ ${file} json)
  string(APPEND cost_rows "{\"${profile}\", R\"(${json})\"},\n")
endforeach()
file(CONFIGURE OUTPUT generated/fitted_costs.h @ONLY
     CONTENT "constexpr struct { const char *name, *json; } fitted_costs[] = {\n@cost_rows@};\n")
target_include_directories(weft_schedules SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
