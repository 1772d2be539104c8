# An application that has nothing but the runtime's sources (WEFT_SOURCE) and a generated library (KERNELS).
cmake_minimum_required(VERSION 3.25)
project(App LANGUAGES C CXX)

set(WEFT_RUNTIME_ONLY ON)
add_subdirectory(${WEFT_SOURCE} weft EXCLUDE_FROM_ALL)

add_executable(app main.c)
add_library(shared_app SHARED main.c)
target_link_options(shared_app PRIVATE LINKER:-z,max-page-size=16384,-z,text,-z,defs)
foreach(target app shared_app)
  target_include_directories(${target} PRIVATE ${KERNELS})
  target_link_libraries(${target} PRIVATE ${KERNELS}/libdemo.a Weft::runtime)
endforeach()
