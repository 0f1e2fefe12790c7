# Gives Weir::weir, the shared library, and Weir::static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/WeirTargets.cmake")
