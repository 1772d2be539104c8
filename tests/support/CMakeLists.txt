add_library(weft_test_system STATIC system.cpp)
weft_configure_target(weft_test_system)

add_library(weft_opencl_shim SHARED opencl_shim.cpp)
weft_configure_target(weft_opencl_shim)
target_link_libraries(weft_opencl_shim PRIVATE ${CMAKE_DL_LIBS})
# Programs under different sanitizers load it.
target_compile_options(weft_opencl_shim PRIVATE -fno-sanitize=all)
target_link_options(weft_opencl_shim PRIVATE -fno-sanitize=all)

add_library(weft_test_batch STATIC batch.cpp)
weft_configure_target(weft_test_batch)
target_link_libraries(weft_test_batch PUBLIC weft_codegen)
