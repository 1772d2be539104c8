# Builds a kernel library's generator for the build machine, on behalf of a cross build.
cmake_minimum_required(VERSION 3.25)
project(WeftGenerator LANGUAGES CXX)

find_package(Weft REQUIRED PATHS ${WEFT_HOST_PREFIX} NO_DEFAULT_PATH)
add_executable(generator ${SOURCES})
target_link_libraries(generator PRIVATE Weft::generator)
# The expression keeps multi-configuration generators from adding a folder.
set_target_properties(generator PROPERTIES RUNTIME_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}>)
