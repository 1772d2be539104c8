# How the targets of this source tree are declared.

function(weft_configure_target target)
  target_compile_features(${target} PRIVATE cxx_std_20)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                       PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare
    # GCC 12 reports these inside the standard library's own string and vector code.
    $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict -Wno-maybe-uninitialized -Wno-psabi>
    $<$<BOOL:${WEFT_WARNINGS_AS_ERRORS}>:-Werror>)
endfunction()

# weft_sources_in(VARIABLE FOLDER...) lists the sources that lie directly in those folders.
function(weft_sources_in variable)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# weft_add_library(NAME SOURCES...) declares weft_NAME, the one target of a source folder.
function(weft_add_library name)
  add_library(weft_${name} STATIC ${ARGN})
  add_library(Weft::${name} ALIAS weft_${name})
  set_target_properties(weft_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON EXPORT_NAME ${name})
  weft_configure_target(weft_${name})
  # A project that fetches Weft may have no build type, and an unoptimised compiler would slow each of its builds.
  target_compile_options(weft_${name} PRIVATE $<$<CONFIG:>:-O2>)
  if(NOT name STREQUAL "runtime") # whose users may write C, or an older C++
    target_compile_features(weft_${name} INTERFACE cxx_std_20)
  endif()
endfunction()

# weft_add_test(NAME SOURCES ... LIBRARIES ...) declares the GoogleTest program NAME_test. It is one CTest entry, so
# that its cases share a process, and with it an OpenCL context.
function(weft_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name}_test ${arg_SOURCES})
  weft_configure_target(${name}_test)
  # Optimising test bodies costs more time than it saves.
  target_compile_options(${name}_test PRIVATE -O0)
  target_link_libraries(${name}_test PRIVATE ${arg_LIBRARIES} GTest::gmock GTest::gtest_main)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  add_test(NAME ${name} COMMAND ${name}_test)
  # Tests leave the user's binary cache alone. Filling it would also make PoCL compile each kernel twice.
  set_tests_properties(${name} PROPERTIES ENVIRONMENT WEFT_CACHE_DIR=)
endfunction()
