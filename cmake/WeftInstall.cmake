# cmake --install and CPack.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(libraries weft_runtime)
set(programs weft-worker)
set(headers include/weft/runtime.h include/weft/runtime.hpp)
if(NOT WEFT_RUNTIME_ONLY)
  file(GLOB headers include/weft/*)
  list(APPEND libraries weft_worker weft_dsl weft_schedules weft_codegen weft_llvm weft_autoscheduler weft_models
                        weft_compiler weft_tools weft_generator)
  list(APPEND programs weft autosched)
endif()
install(TARGETS ${libraries} ${programs} EXPORT WeftExports INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES ${headers} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/weft)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/weft RENAME copyright)

# A cross build compiles the runtime and the worker for its own machine, from this part of the source tree.
set(installed_source ${CMAKE_INSTALL_DATADIR}/weft)
install(DIRECTORY cmake runtime worker DESTINATION ${installed_source})
install(FILES CMakeLists.txt LICENSE DESTINATION ${installed_source})
install(FILES include/weft/runtime.h include/weft/runtime.hpp DESTINATION ${installed_source}/include/weft)

# Not in the library folder, whose name holds this machine's architecture: a cross build must find the package too.
set(package_dir ${CMAKE_INSTALL_DATADIR}/cmake/Weft)
install(EXPORT WeftExports NAMESPACE Weft:: DESTINATION ${package_dir})
configure_package_config_file(cmake/WeftConfig.cmake.in package/WeftConfig.cmake
  INSTALL_DESTINATION ${package_dir} PATH_VARS installed_source CMAKE_INSTALL_PREFIX)
write_basic_package_version_file(package/WeftConfigVersion.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${package_dir})

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME weft)
set(CPACK_PACKAGE_CONTACT "The Weft project")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libdlpack-dev, opencl-c-headers")
if(NOT WEFT_RUNTIME_ONLY)
  # What the package's configuration looks for, and a kernel library's SOURCES are linked with.
  string(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS ", pkg-config, libfmt-dev, nlohmann-json3-dev, libisl-dev, libgmp-dev, "
                                             "libnats-dev, libxgboost-dev, libprotobuf-dev, zlib1g-dev, libstb-dev, "
                                             "libexif-dev")
endif()
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ocl-icd-libopencl1, pocl-opencl-icd | opencl-icd")
include(CPack)
