weft_add_test(jit SOURCES jit_test.cpp target_test.cpp LIBRARIES weft_codegen weft_opencl_shim)
