add_library(fake_node SHARED fake_node.c)
target_include_directories(fake_node PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(fake_node PRIVATE fake_cuda ${CMAKE_DL_LIBS} Threads::Threads)
target_compile_definitions(fake_node PRIVATE FAKE_CUDA="$<TARGET_FILE:fake_cuda>")
target_compile_options(fake_node PRIVATE -O2 -Wno-missing-prototypes -Wno-unused-parameter ${unchecked_function_types})
foreach(call ncclGetUniqueId ncclCommFinalize ncclCommDestroy ncclCommDeregister ncclCommWindowDeregister ncclSend
             ncclRecv ncclGroupStart ncclGroupEnd cublasCreate_v2 cublasDestroy_v2 cublasSetStream_v2)
  target_link_options(fake_node PRIVATE LINKER:--defsym=${call}=succeed)
endforeach()
set_target_properties(fake_node PROPERTIES OUTPUT_NAME nccl SOVERSION 2
                                           LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/fake_node)

weir_add_test(bench_host bench_advice.c bench_command.c bench_peers.c bench_settings.c ../tools/command.c)
target_link_libraries(bench_host PRIVATE weir_tools)
add_dependencies(bench_host weir_command fake_node)
target_compile_definitions(bench_host PRIVATE COMMAND_FOLDER="$<TARGET_FILE_DIR:weir_command>" TRACES_FOLDER=""
                                              FAKE_NODE="$<TARGET_FILE:fake_node>")

# bench/collectives/ has said what it left out.
if(NOT TARGET weir_bench_runtime)
  return()
endif()

function(weir_add_nccl_test name)
  add_test(NAME ${name} COMMAND weir_command run ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS gpu RUN_SERIAL ON SKIP_RETURN_CODE 77 TIMEOUT 240)
endfunction()

add_executable(two_ranks communicators.c data.c graph.c killed_peer.c rank.c two_ranks.c)
target_link_libraries(two_ranks PRIVATE weir_bench_runtime Threads::Threads)
set_target_properties(two_ranks PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
weir_add_nccl_test(nccl_two_ranks $<TARGET_FILE:two_ranks>)
weir_add_nccl_test(nccl_bench_hooks $<TARGET_FILE:weir-bench-hooks>)

foreach(launcher alone mpirun torchrun)
  weir_add_nccl_test(nccl_bench_${launcher} bash ${CMAKE_CURRENT_SOURCE_DIR}/run-bench ${launcher}
                     $<TARGET_FILE:two_ranks> $<TARGET_FILE:weir_command>)
endforeach()
