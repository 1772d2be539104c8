if(NOT WEFT_WITH_LLVM)
  return()
endif()

weft_add_test(cpu SOURCES kernels_test.cpp programs_test.cpp runtime_test.cpp
              LIBRARIES weft_autoscheduler weft_test_system fmt::fmt)
add_dependencies(cpu_test weft autosched)
target_compile_definitions(cpu_test PRIVATE
  WEFT_SOURCE_DIR="${PROJECT_SOURCE_DIR}" WEFT_BINARY_DIR="${PROJECT_BINARY_DIR}" WEFT_PROGRAM="$<TARGET_FILE:weft>"
  WEFT_AUTOSCHED="$<TARGET_FILE:autosched>" WEFT_APP="$<TARGET_FILE:cpu_app>")

weft_add_kernel_library(several SOURCES app/kernels.cpp MODELS product=op:conv2d_nhwc,input=1x1x5x7,filters=9,kernel=1x1
                        TARGET adreno-740 mali-g610 opencl cpu:x86-64-v3 cpu:x86-64)
add_executable(cpu_app app/main.c)
target_link_libraries(cpu_app PRIVATE several)
set_target_properties(cpu_app PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
add_dependencies(cpu_test cpu_app)
