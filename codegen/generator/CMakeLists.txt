weft_add_library(generator main.cpp)
target_link_libraries(weft_generator PRIVATE weft_codegen fmt::fmt)
# So that a library's sources can call autoschedule.
target_link_libraries(weft_generator INTERFACE weft_autoscheduler)
