weft_add_library(runtime
  archive.cpp argument_checks.cpp c_api.cpp context.cpp device.cpp executable.cpp files.cpp opencl.cpp plan.cpp
  program.cpp timing.cpp)
# So that an application's linker can drop what only the tools use.
target_compile_options(weft_runtime PRIVATE -ffunction-sections -fdata-sections)
target_link_libraries(weft_runtime PRIVATE ${CMAKE_DL_LIBS} -pthread)
