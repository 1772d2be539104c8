weft_add_library(worker HEADERS weft_standard_headers
  client.cpp process_carrier.cpp protocol.cpp session.cpp tensor_data.cpp)
target_link_libraries(weft_worker PUBLIC weft_runtime)
weft_optimize_sources(elements tensor_data.cpp)

# By default only where libnats is at hand, so that a board's worker needs nothing but the runtime.
find_library(WEFT_NATS_LIBRARY nats)
include(CMakeDependentOption)
cmake_dependent_option(WEFT_WITH_NATS "Build the carrier for device farms" ON WEFT_NATS_LIBRARY OFF)
if(WEFT_WITH_NATS)
  target_sources(weft_worker PRIVATE farm.cpp)
  target_link_libraries(weft_worker PRIVATE ${WEFT_NATS_LIBRARY})
else()
  target_sources(weft_worker PRIVATE no_farm.cpp)
endif()

add_executable(weft-worker main.cpp)
weft_configure_target(weft-worker)
weft_optimize(weft-worker usual weft_standard_headers)
target_link_libraries(weft-worker PRIVATE weft_worker)
