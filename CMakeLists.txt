cmake_minimum_required(VERSION 3.25)
project(Weft VERSION 0.1.0 LANGUAGES C CXX)

option(WEFT_WITH_LLVM "Build host stubs, which need LLVM" ON)
option(WEFT_BUILD_TESTS "Build the tests, samples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(WEFT_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(cmake/WeftTargets.cmake)

find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

foreach(folder runtime worker dsl schedules codegen autoscheduler models tools)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()

if(WEFT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
