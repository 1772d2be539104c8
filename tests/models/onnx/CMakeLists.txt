weft_add_test(onnx SOURCES import_test.cpp model_text.cpp pretrained_test.cpp quantization_test.cpp
                   LIBRARIES weft_models weft_test_system fmt::fmt)
target_compile_definitions(onnx_test PRIVATE WEFT_PROTOC="${Protobuf_PROTOC_EXECUTABLE}"
                                             WEFT_SCHEMA_DIR="${PROJECT_BINARY_DIR}/models/onnx")

add_executable(onnx_cases run_cases.cpp)
weft_configure_target(onnx_cases)
target_link_libraries(onnx_cases PRIVATE weft_models weft_autoscheduler fmt::fmt)
set_target_properties(onnx_cases PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

find_path(WEFT_ONNX_TESTDATA node/test_abs/model.onnx PATHS /usr/share/libonnx-testdata/data REQUIRED)
add_test(NAME onnx_node COMMAND onnx_cases --compile --at-least 550 ${WEFT_ONNX_TESTDATA}/node)
add_test(NAME onnx_pytorch COMMAND onnx_cases --compile ${WEFT_ONNX_TESTDATA}/pytorch-converted)
# scripts/test has sweep.py and standard_cases.py write these folders.
add_test(NAME onnx_sweep COMMAND onnx_cases --compile ${PROJECT_BINARY_DIR}/onnx-sweep)
add_test(NAME onnx_standard COMMAND onnx_cases --compile --at-least 850 ${PROJECT_BINARY_DIR}/onnx-standard)
set_tests_properties(onnx_sweep onnx_standard PROPERTIES SKIP_REGULAR_EXPRESSION "there is no folder")
