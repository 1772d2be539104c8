# A project of its own: copy this folder anywhere. docs/deployment.md walks through it.
cmake_minimum_required(VERSION 3.25)
project(Camera LANGUAGES CXX)

set(CAMERA_MODEL zoo:mobilenet_v1 CACHE STRING "A classifier of 1x224x224x3 float32 RGB, scaled from -1 to 1")
set(CAMERA_TARGET opencl CACHE STRING "The device's profile")
set(WEFT_GIT_URL "" CACHE STRING "Where to fetch Weft; if empty, an installed one is used")
set(WEFT_GIT_TAG main CACHE STRING "Its branch, tag or commit")

if(WEFT_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(Weft GIT_REPOSITORY ${WEFT_GIT_URL} GIT_TAG ${WEFT_GIT_TAG})
  FetchContent_MakeAvailable(Weft)
elseif(NOT TARGET Weft::runtime)
  find_package(Weft REQUIRED)
endif()

weft_add_kernel_library(vision SOURCES kernels.cpp MODELS classify=${CAMERA_MODEL}
                        TARGET ${CAMERA_TARGET} SCHEDULES tuned.jsonl)

# The application calls OpenCL itself, to make the buffer between its two functions.
find_package(OpenCL REQUIRED)

add_executable(camera main.cpp)
target_compile_features(camera PRIVATE cxx_std_17)
target_link_libraries(camera PRIVATE vision OpenCL::OpenCL)
