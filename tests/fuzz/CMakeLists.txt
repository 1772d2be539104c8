# Always compiled, so that it keeps up with the code. scripts/fuzz makes a program of it.
add_library(fuzz_targets OBJECT targets.cpp)
weft_configure_target(fuzz_targets)
target_link_libraries(fuzz_targets PUBLIC weft_tools weft_test_system)

if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
  add_executable(fuzz)
  target_link_libraries(fuzz PRIVATE fuzz_targets)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
  set_target_properties(fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endif()
