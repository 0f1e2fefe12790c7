# Ranks and a small collective layer. The tests on real NCCL use them too, with the shared library.
add_library(weir_bench_layer OBJECT fail.c gpu.c launch.c layer.c libraries.c pattern.c peers.c rendezvous.c)
target_include_directories(weir_bench_layer PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(weir_bench_layer PUBLIC weir_cuda_headers ${CMAKE_DL_LIBS})

target_sources(weir_tools PRIVATE advice.c buffers.c command.c measure.c product.c report.c settings.c)
target_link_libraries(weir_tools PUBLIC weir_bench_layer)
