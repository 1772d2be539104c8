# The packages that the compiler's libraries link, for this build and for users of the installed ones.
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(WeftIsl REQUIRED IMPORTED_TARGET isl)
find_package(Threads REQUIRED)
find_library(WEFT_XGBOOST_LIBRARY xgboost REQUIRED)
find_package(Protobuf REQUIRED)
find_package(ZLIB REQUIRED)
