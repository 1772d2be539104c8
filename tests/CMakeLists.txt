find_package(GTest REQUIRED)

foreach(folder support runtime worker dsl schedules autoscheduler models tools jit library pitfalls property fuzz)
foreach(folder support runtime worker dsl schedules autoscheduler models tools codegen jit library pitfalls property)
  add_subdirectory(${folder})
endforeach()
