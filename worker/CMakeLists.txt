weft_add_library(worker client.cpp process_carrier.cpp protocol.cpp session.cpp tensor_data.cpp)
target_link_libraries(weft_worker PUBLIC weft_runtime)

add_executable(weft-worker main.cpp)
weft_configure_target(weft-worker)
target_link_libraries(weft-worker PRIVATE weft_worker)
