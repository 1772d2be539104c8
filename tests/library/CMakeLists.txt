if(NOT WEFT_WITH_LLVM)
  return()
endif()

weft_add_test(library SOURCES kernel_library_test.cpp LIBRARIES weft_llvm weft_worker weft_test_system fmt::fmt)
target_compile_definitions(library_test PRIVATE
  WEFT_SOURCE_DIR="${PROJECT_SOURCE_DIR}" WEFT_BINARY_DIR="${PROJECT_BINARY_DIR}")
