find_package(GTest REQUIRED)

foreach(folder support runtime worker dsl autoscheduler models tools jit library schedules/verify pitfalls property)
  add_subdirectory(${folder})
foreach(folder support runtime worker dsl schedules codegen autoscheduler models tools jit library pitfalls property)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()
