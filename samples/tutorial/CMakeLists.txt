# Each lesson is a program that checks its own result, and so also a test.
foreach(lesson 01_first_operator 02_diagnostics 03_depthwise_conv2d_nhwc 04_conv2d_nchw 05_matmul 06_softmax
               07_image_filter)
  add_executable(tutorial_${lesson} ${lesson}.cpp)
  weft_configure_target(tutorial_${lesson})
  target_link_libraries(tutorial_${lesson} PRIVATE Weft::compiler)
  if(WEFT_BUILD_TESTS)
    add_test(NAME tutorial_${lesson} COMMAND tutorial_${lesson})
    set_tests_properties(tutorial_${lesson} PROPERTIES ENVIRONMENT WEFT_CACHE_DIR=)
  endif()
endforeach()
