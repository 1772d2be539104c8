# A small user of an installed Weft, which package_test.cpp copies, builds and changes.
cmake_minimum_required(VERSION 3.25)
project(Small LANGUAGES C)

find_package(Weft 0.1 REQUIRED)
weft_add_kernel_library(small SOURCES kernels.cpp MODELS product=op:matmul,m=8,n=8,k=8 SCHEDULES tuned.jsonl
                        TUNE_OPTIONS --trials 2 --jobs 1)
add_executable(app main.c)
target_link_libraries(app PRIVATE small)
