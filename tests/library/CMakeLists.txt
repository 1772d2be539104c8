if(NOT WEFT_WITH_LLVM)
  return()
endif()
add_compile_definitions(WEFT_SOURCE_DIR="${PROJECT_SOURCE_DIR}" WEFT_BINARY_DIR="${PROJECT_BINARY_DIR}")

weft_add_test(library SOURCES kernel_library_test.cpp LIBRARIES weft_llvm weft_test_system fmt::fmt)
add_dependencies(library_test weft autosched)
target_compile_definitions(library_test PRIVATE WEFT_PROGRAM="$<TARGET_FILE:weft>"
                                                WEFT_AUTOSCHED="$<TARGET_FILE:autosched>")

weft_add_test(package SOURCES package_test.cpp LIBRARIES weft_runtime weft_test_system fmt::fmt)
add_dependencies(package_test weft autosched weft-worker weft_generator)

# Built in this tree too, as it would be under FetchContent.
add_subdirectory(${PROJECT_SOURCE_DIR}/samples/camera camera)
