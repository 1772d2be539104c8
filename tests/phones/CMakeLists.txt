weft_add_test(phones SHARDS 2 SOURCES images_test.cpp profiles_test.cpp LIBRARIES weft_tools weft_test_batch weft_test_system)
add_dependencies(phones_test weft)
target_compile_definitions(phones_test PRIVATE WEFT_BIN="$<TARGET_FILE_DIR:weft>")
