# The verifier is a part of weft_schedules.
foreach(source accesses coverage formula images instance limits races solver verify)
  target_sources(weft_schedules PRIVATE ${CMAKE_CURRENT_LIST_DIR}/${source}.cpp)
endforeach()
target_link_libraries(weft_schedules PRIVATE PkgConfig::WeftIsl)
