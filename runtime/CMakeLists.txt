weft_add_library(runtime
  archive.cpp arena.cpp argument_checks.cpp c_api.cpp callers_buffer.cpp context.cpp device.cpp device_checks.cpp
  executable.cpp files.cpp images.cpp opencl.cpp plan.cpp plan_version_1.cpp program.cpp replay.cpp status_word.cpp timing.cpp)
target_sources(weft_runtime PRIVATE bundle.cpp cpu_executable.cpp host_cpu.cpp profile_name.cpp thread_pool.cpp)
# So that an application's linker can drop what only the tools use.
target_compile_options(weft_runtime PRIVATE -ffunction-sections -fdata-sections)
target_link_libraries(weft_runtime PRIVATE ${CMAKE_DL_LIBS} -pthread)

# These headers serve any machine, so a cross build may use the build machine's. Links keep the rest of its headers out.
foreach(header CL/cl.h dlpack/dlpack.h)
  cmake_path(GET header PARENT_PATH folder)
  string(TOUPPER WEFT_${folder}_INCLUDE_DIR variable)
  find_path(${variable} ${header} PATHS /usr/include /usr/local/include CMAKE_FIND_ROOT_PATH_BOTH)
  if(NOT ${variable})
    message(FATAL_ERROR "${header} was not found: install opencl-c-headers and libdlpack-dev, or set ${variable}")
  endif()
  if(NOT ${variable} IN_LIST CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES)
    file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/headers)
    file(CREATE_LINK ${${variable}}/${folder} ${CMAKE_CURRENT_BINARY_DIR}/headers/${folder} SYMBOLIC)
    target_include_directories(weft_runtime SYSTEM PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}/headers>)
  endif()
endforeach()
