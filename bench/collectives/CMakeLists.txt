# What needs no CUDA library is always built, and tested.
add_library(weir_bench_host STATIC launch.c pattern.c peers.c rendezvous.c settings.c ${PROJECT_SOURCE_DIR}/base/text.c)
target_include_directories(weir_bench_host PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)

include(Libraries.cmake)
set(advice "set CUDA_HOME and NCCL_HOME")
if(NOT TARGET weir_cudart OR NOT TARGET weir_nccl)
  message(STATUS "Leaving out weir-bench-collectives, weir-bench-hooks and the tests on real NCCL, "
                 "for lack of ${missing}; ${advice}")
  return()
endif()

add_library(weir_bench_layer STATIC fail.c gpu.c layer.c)
target_link_libraries(weir_bench_layer PUBLIC weir_bench_host weir weir_cudart weir_nccl)

add_executable(weir-bench-hooks hooks.c)
target_link_libraries(weir-bench-hooks PRIVATE weir_bench_layer ${CMAKE_DL_LIBS})

if(NOT TARGET weir_cublas)
  message(STATUS "Leaving out weir-bench-collectives and its tests, for lack of ${missing}; ${advice}")
  return()
endif()
add_executable(weir-bench-collectives buffers.c main.c measure.c product.c report.c)
target_link_libraries(weir-bench-collectives PRIVATE weir_bench_layer weir_cublas)
