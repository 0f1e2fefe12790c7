# weir bench collectives, under a name of its own.
file(GENERATE OUTPUT ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/weir-bench-collectives
     CONTENT [[#!/bin/sh
exec "$(dirname "$(readlink -f "$0")")/weir" bench collectives "$@"
]]
     FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

include(Libraries.cmake)
if(NOT TARGET weir_cudart OR NOT TARGET weir_nccl)
  message(STATUS "Leaving out weir-bench-hooks and the tests on real NCCL, for lack of ${missing}; "
                 "set CUDA_HOME and NCCL_HOME")
  return()
endif()

# The shared library does not export base/text.c. NCCL is linked so that the loader finds this copy.
add_library(weir_bench_runtime INTERFACE)
target_sources(weir_bench_runtime INTERFACE ${PROJECT_SOURCE_DIR}/base/text.c $<TARGET_OBJECTS:weir_bench_layer>)
target_link_libraries(weir_bench_runtime INTERFACE weir_bench_layer weir weir_cudart weir_nccl)

add_executable(weir-bench-hooks hooks.c)
target_link_libraries(weir-bench-hooks PRIVATE weir_bench_runtime)
