weft_add_library(codegen
  compile.cpp device_target.cpp flatten.cpp jit.cpp library_file.cpp prefetch.cpp vectorize.cpp
  image_pool.cpp texel_stores.cpp opencl/halves.cpp opencl/images.cpp opencl/names.cpp
  roundings.cpp intrinsics.cpp opencl/intrinsics.cpp opencl/words.cpp
  opencl/checks.cpp opencl/emit.cpp opencl/operations.cpp)
target_link_libraries(weft_codegen PUBLIC weft_schedules weft_runtime PRIVATE nlohmann_json::nlohmann_json)
target_sources(weft_codegen PRIVATE cpu_passes.cpp interiors.cpp)
target_link_libraries(weft_codegen PRIVATE weft_llvm)
