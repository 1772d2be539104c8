# How the targets of this source tree are declared.

include(${CMAKE_CURRENT_LIST_DIR}/WeftBuildSpeed.cmake)

function(weft_configure_target target)
  target_compile_features(${target} PRIVATE cxx_std_20)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                       PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare
    # GCC 12 reports these inside the standard library's own string and vector code.
    $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict -Wno-maybe-uninitialized -Wno-psabi>
    # Nothing replaces Weft's functions at load time, so they may be inlined. GCC need not collect its garbage so often.
    $<$<CXX_COMPILER_ID:GNU>:-fno-semantic-interposition --param=ggc-min-heapsize=524288>
    $<$<BOOL:${WEFT_WARNINGS_AS_ERRORS}>:-Werror>)
endfunction()

# weft_sources_in(VARIABLE FOLDER...) lists the sources that lie directly in those folders.
function(weft_sources_in variable)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# weft_add_library(NAME [LEVEL level] [HEADERS target] SOURCES...) declares weft_NAME, the one target of a source folder.
function(weft_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "LEVEL;HEADERS" "")
  if(NOT arg_LEVEL)
    set(arg_LEVEL usual)
  endif()
  add_library(weft_${name} STATIC ${arg_UNPARSED_ARGUMENTS})
  add_library(Weft::${name} ALIAS weft_${name})
  set_target_properties(weft_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON EXPORT_NAME ${name})
  weft_configure_target(weft_${name})
  weft_optimize(weft_${name} ${arg_LEVEL} ${arg_HEADERS})
  if(NOT name STREQUAL "runtime") # whose users may write C, or an older C++
    target_compile_features(weft_${name} INTERFACE cxx_std_20)
  endif()
endfunction()

set(WEFT_TEST_SECONDS 1800 CACHE STRING "The time limit of each CTest entry")

# weft_add_test_run(NAME COMMAND...) declares one CTest entry. Use it in place of add_test.
function(weft_add_test_run name)
  add_test(NAME ${name} COMMAND ${ARGN})
  # Tests leave the user's binary cache alone. Filling it would also make PoCL compile each kernel twice.
  set_tests_properties(${name} PROPERTIES TIMEOUT ${WEFT_TEST_SECONDS} ENVIRONMENT WEFT_CACHE_DIR=)
endfunction()

# weft_add_test(NAME [SHARDS N] SOURCES ... LIBRARIES ...) declares the GoogleTest program NAME_test. It is one CTest
# entry, so that its cases share a process, and with it an OpenCL context. A long one is dealt out to NAME_1 ... NAME_N.
function(weft_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "SHARDS" "SOURCES;LIBRARIES")
  add_executable(${name}_test ${arg_SOURCES})
  weft_configure_target(${name}_test)
  weft_optimize(${name}_test none weft_test_headers)
  target_link_libraries(${name}_test PRIVATE ${arg_LIBRARIES} GTest::gmock GTest::gtest_main)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  if(NOT arg_SHARDS)
    weft_add_test_run(${name} ${name}_test)
    return()
  endif()
  foreach(shard RANGE 1 ${arg_SHARDS})
    math(EXPR index "${shard} - 1")
    weft_add_test_run(${name}_${shard} ${name}_test)
    set_property(TEST ${name}_${shard} APPEND PROPERTY ENVIRONMENT GTEST_TOTAL_SHARDS=${arg_SHARDS} GTEST_SHARD_INDEX=${index})
  endforeach()
endfunction()
