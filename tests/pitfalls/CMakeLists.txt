weft_add_test(pitfalls SHARDS 2 SOURCES long_sums_test.cpp opencl_test.cpp schedules_test.cpp
  LIBRARIES weft_autoscheduler weft_test_batch fmt::fmt)

find_program(WEFT_OCLGRIND oclgrind REQUIRED)
weft_add_test_run(pitfalls_oclgrind ${WEFT_OCLGRIND} --data-races --uniform-writes $<TARGET_FILE:pitfalls_test>)
# Each of Oclgrind's reports names its kernel in this way.
set_tests_properties(pitfalls_oclgrind PROPERTIES FAIL_REGULAR_EXPRESSION "\tKernel: ")
