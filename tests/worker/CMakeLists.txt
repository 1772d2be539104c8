weft_add_test(worker SOURCES worker_test.cpp LIBRARIES weft_worker weft_test_system)
add_dependencies(worker_test weft-worker)
target_compile_definitions(worker_test PRIVATE WEFT_WORKER="$<TARGET_FILE:weft-worker>")
