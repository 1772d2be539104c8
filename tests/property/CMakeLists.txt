add_executable(property_test main.cpp random_pipeline.cpp random_schedule.cpp trials.cpp)
weft_configure_target(property_test)
target_link_libraries(property_test PRIVATE weft_test_batch weft_autoscheduler fmt::fmt)
set_target_properties(property_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

add_test(NAME property_proofs COMMAND property_test --count 1000 --compile-only --min-uses 10)
add_test(NAME property_device COMMAND property_test --count 30)
find_program(WEFT_OCLGRIND oclgrind REQUIRED)
add_test(NAME property_oclgrind
  COMMAND ${WEFT_OCLGRIND} --data-races --uniform-writes --log ${CMAKE_CURRENT_BINARY_DIR}/oclgrind.log
          $<TARGET_FILE:property_test> --count 200 --max-stores 30000 --min-uses 1)
add_test(NAME property_autoschedule COMMAND property_test --autoschedule --count 300 --compile-only)
