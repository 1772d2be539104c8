weft_add_test(worker SOURCES worker_test.cpp LIBRARIES weft_worker weft_test_system)
add_dependencies(worker_test weft-worker)
target_compile_definitions(worker_test PRIVATE WEFT_WORKER="$<TARGET_FILE:weft-worker>")
if(WEFT_WITH_NATS)
  target_sources(worker_test PRIVATE farm_test.cpp)
  add_dependencies(worker_test weft autosched)
  target_compile_definitions(worker_test PRIVATE WEFT_PROGRAM="$<TARGET_FILE:weft>"
                                                 WEFT_AUTOSCHED="$<TARGET_FILE:autosched>")
endif()
