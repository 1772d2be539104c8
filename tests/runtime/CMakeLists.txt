add_executable(runtime_probe probe.cpp)
target_link_libraries(runtime_probe PRIVATE weft_runtime)

# The same with the runtime's own sources under ThreadSanitizer, in one unit to save time.
get_target_property(runtime_sources weft_runtime SOURCES)
add_executable(runtime_tsan_probe probe.cpp ${runtime_sources})
set_target_properties(runtime_tsan_probe PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(runtime_tsan_probe PRIVATE -O0 -fno-sanitize=all -fsanitize=thread
                                                  $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
target_link_options(runtime_tsan_probe PRIVATE -fno-sanitize=all -fsanitize=thread)

foreach(probe runtime_probe runtime_tsan_probe)
  weft_configure_target(${probe})
  target_link_libraries(${probe} PRIVATE weft_opencl_shim)
  set_target_properties(${probe} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endforeach()

weft_add_test(runtime SOURCES deployment_test.cpp device_limits_test.cpp executable_test.cpp lengths_test.cpp
              plan_test.cpp
              LIBRARIES weft_runtime weft_opencl_shim weft_test_system)
add_dependencies(runtime_test runtime_probe runtime_tsan_probe)
target_compile_definitions(runtime_test PRIVATE WEFT_PROBE="$<TARGET_FILE:runtime_probe>"
  WEFT_TSAN_PROBE="$<TARGET_FILE:runtime_tsan_probe>" WEFT_SHIM="$<TARGET_FILE:weft_opencl_shim>")
