find_library(WEFT_STB_LIBRARY NAMES libstb.a stb REQUIRED)

weft_add_library(tools
  build.cpp compile_command.cpp html_report.cpp inputs.cpp kernel_check.cpp npy.cpp photo.cpp report.cpp
  report_commands.cpp run_command.cpp source.cpp terminal.cpp tune_command.cpp)
target_link_libraries(weft_tools PUBLIC weft_models weft_autoscheduler fmt::fmt
                                 PRIVATE weft_llvm nlohmann_json::nlohmann_json ZLIB::ZLIB ${WEFT_STB_LIBRARY})

# The main function of a kernel library's SOURCES.
weft_add_library(generator generator_main.cpp)
target_link_libraries(weft_generator PRIVATE weft_tools)
target_link_options(weft_generator INTERFACE LINKER:--as-needed)

foreach(program weft autosched)
  add_executable(${program} ${program}_main.cpp)
  add_executable(Weft::${program} ALIAS ${program})
  weft_configure_target(${program})
  target_link_libraries(${program} PRIVATE weft_tools)
  target_link_options(${program} PRIVATE LINKER:--as-needed)
endforeach()
foreach(target weft autosched weft_generator)
  target_compile_definitions(${target} PRIVATE WEFT_VERSION="${PROJECT_VERSION}")
  # These files mostly declare flags, and optimising CLI11 is slow.
  target_compile_options(${target} PRIVATE -O0)
endforeach()
add_dependencies(autosched weft-worker)
