weft_add_test(formats SOURCES formats_test.cpp LIBRARIES Weft::compiler nlohmann_json::nlohmann_json)
target_compile_definitions(formats_test PRIVATE WEFT_FORMATS="${CMAKE_CURRENT_SOURCE_DIR}")
