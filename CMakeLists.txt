cmake_minimum_required(VERSION 3.25)
project(Weft VERSION 0.1.0 LANGUAGES C CXX DESCRIPTION "A tensor compiler for OpenCL")

option(WEFT_RUNTIME_ONLY "Build only the runtime and weft-worker" ${CMAKE_CROSSCOMPILING})
option(WEFT_WITH_LLVM "Build host stubs and CPU kernels, which need LLVM" ON)
option(WEFT_BUILD_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(WEFT_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(cmake/WeftTargets.cmake)
include(cmake/WeftKernelLibrary.cmake)

foreach(level usual cold small none)
  weft_add_headers(weft_headers_${level} ${level} cmake/standard_headers.h)
endforeach()

add_subdirectory(runtime)
add_subdirectory(worker)

if(NOT WEFT_RUNTIME_ONLY)
  include(cmake/WeftDependencies.cmake)
  foreach(folder dsl schedules codegen codegen/llvm autoscheduler models tools)
    add_subdirectory(${folder})
  endforeach()

  # What users link, so that the folders' own targets are free to change.
  add_library(weft_compiler INTERFACE)
  add_library(Weft::compiler ALIAS weft_compiler)
  set_target_properties(weft_compiler PROPERTIES EXPORT_NAME compiler)
  target_link_libraries(weft_compiler INTERFACE weft_models weft_autoscheduler)

  if(WEFT_BUILD_TESTS)
    enable_testing()
  endif()
  if(PROJECT_IS_TOP_LEVEL)
    add_subdirectory(samples/tutorial)
  endif()
  if(WEFT_BUILD_TESTS)
    add_subdirectory(tests)
    add_subdirectory(benchmarks)
  endif()
endif()

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/WeftInstall.cmake)
endif()
