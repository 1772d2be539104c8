find_package(GTest REQUIRED)

foreach(folder support runtime worker dsl schedules autoscheduler models tools jit library pitfalls property fuzz)
  add_subdirectory(${folder})
endforeach()
