weft_add_test(models SOURCES tflite/reference_test.cpp LIBRARIES weft_models weft_test_system)
target_compile_definitions(models_test PRIVATE WEFT_TFLITE_SWEEP="${PROJECT_BINARY_DIR}/tflite-sweep")

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/onnx/CMakeLists.txt)
  add_subdirectory(onnx)
endif()
