# What `cmake --install` and a wheel hold. No installed file names the prefix, so the tree can be moved.

# In a wheel the prefix is the package's own folder. Wheels cannot hold links, so the library has one name.
if(SKBUILD)
  install(FILES $<TARGET_FILE:weir> DESTINATION lib RENAME libweir.so.${PROJECT_VERSION_MAJOR})
  install(TARGETS weir_shim weir_profiler weir_cupy DESTINATION lib)
  install(TARGETS weir_command DESTINATION bin)
  install(DIRECTORY include/weir DESTINATION include)
  return()
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# The command finds the package, in lib/weir/python, from bin.
install(TARGETS weir_command DESTINATION bin)
install(TARGETS weir weir_static EXPORT Weir INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/weir TYPE INCLUDE)

set(package lib/weir/python/weir)
file(RELATIVE_PATH package_to_libdir ${CMAKE_INSTALL_PREFIX}/${package}/lib ${CMAKE_INSTALL_FULL_LIBDIR})
cmake_path(APPEND package_to_libdir libweir.so.${PROJECT_VERSION_MAJOR} OUTPUT_VARIABLE link_target)
set(link ${PROJECT_BINARY_DIR}/install/libweir.so.${PROJECT_VERSION_MAJOR})
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/install)
file(CREATE_LINK ${link_target} ${link} SYMBOLIC)
install(DIRECTORY python/weir/ include DESTINATION ${package} PATTERN __pycache__ EXCLUDE)
install(FILES ${link} DESTINATION ${package}/lib)
install(TARGETS weir_shim weir_profiler weir_cupy DESTINATION ${package}/lib)

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Weir)
install(EXPORT Weir NAMESPACE Weir:: FILE WeirTargets.cmake DESTINATION ${config_folder})
write_basic_package_version_file(install/WeirConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/WeirConfig.cmake ${PROJECT_BINARY_DIR}/install/WeirConfigVersion.cmake
        DESTINATION ${config_folder})

file(RELATIVE_PATH pc_to_includedir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/weir.pc.in install/weir.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/install/weir.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
