find_package(GTest REQUIRED)

foreach(folder support runtime worker dsl autoscheduler models tools jit library schedules/verify pitfalls property)
  add_subdirectory(${folder})
endforeach()
