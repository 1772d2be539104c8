weft_add_test(onnx SOURCES import_test.cpp model_text.cpp pretrained_test.cpp quantization_test.cpp
                   LIBRARIES weft_models weft_test_system fmt::fmt)
target_compile_definitions(onnx_test PRIVATE WEFT_PROTOC="${Protobuf_PROTOC_EXECUTABLE}"
                                             WEFT_SCHEMA_DIR="${PROJECT_BINARY_DIR}/models/onnx")
