# What keeps the build short: no more optimisation than each source needs, and precompiled headers.

# Weft chooses levels only where the user has not: in CMake's own release build, and with no build type, as in a project
# that fetches Weft, each of whose builds an unoptimised compiler would slow.
if(CMAKE_CXX_FLAGS MATCHES "(^| )-O")
  set(weft_chooses 0)
elseif(CMAKE_CXX_FLAGS_RELEASE STREQUAL "-O3 -DNDEBUG")
  set(weft_chooses "$<OR:$<CONFIG:>,$<CONFIG:Release>>")
else()
  set(weft_chooses "$<CONFIG:>")
endif()

# GCC takes little more than half as long at -O1 as at -O2.
set(weft_level_elements $<${weft_chooses}:-O3>) # loops over every element of a tensor
set(weft_level_hot $<${weft_chooses}:-O2>)      # where compiling, searching and running a plan spend their time
set(weft_level_usual $<${weft_chooses}:-O1>)
set(weft_level_cold $<${weft_chooses}:-Og>)     # runs once for each operator or file, or mostly waits for a library
set(weft_level_small $<${weft_chooses}:-Os>)    # ships in applications
set(weft_level_none -O0)                        # tests and command lines, where optimising costs more than it saves

# GCC takes the settings that shape code from a precompiled header, so it and its users must agree on them.
set(weft_header_flags -fPIC -ffp-contract=off)

# weft_add_headers(NAME LEVEL HEADER) precompiles a header for the targets of that level. Each level needs its own, as
# GCC 12 accepts another's and then crashes.
function(weft_add_headers name level header)
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "")
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  weft_configure_target(${name})
  target_compile_options(${name} PRIVATE ${weft_level_${level}} ${weft_header_flags})
  target_precompile_headers(${name} PRIVATE ${header})
endfunction()

# weft_optimize(TARGET LEVEL [HEADERS]) sets a target's level to usual, cold, small or none, with its headers.
function(weft_optimize target level)
  target_compile_options(${target} PRIVATE ${weft_level_${level}})
  if(CMAKE_DISABLE_PRECOMPILE_HEADERS)
    return()
  endif()
  set(headers ${ARGN} weft_headers_${level})
  list(GET headers 0 headers)
  target_compile_options(${target} PRIVATE ${weft_header_flags})
  target_precompile_headers(${target} REUSE_FROM ${headers})
endfunction()

# weft_optimize_sources(LEVEL PATTERN...) gives some of this folder's sources another level than their target's.
function(weft_optimize_sources level)
  file(GLOB sources ${ARGN})
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS ${weft_level_${level}} SKIP_PRECOMPILE_HEADERS ON)
endfunction()
