# An application that has nothing but the runtime's sources (WEFT_SOURCE) and a generated library (KERNELS).
cmake_minimum_required(VERSION 3.25)
project(App LANGUAGES C CXX)

set(WEFT_RUNTIME_ONLY ON)
add_subdirectory(${WEFT_SOURCE} weft EXCLUDE_FROM_ALL)

add_executable(app main.c)
target_include_directories(app PRIVATE ${KERNELS})
target_link_libraries(app PRIVATE ${KERNELS}/libseveral.a Weft::runtime)
