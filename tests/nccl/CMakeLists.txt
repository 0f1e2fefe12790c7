weir_add_test(bench_host bench_peers.c bench_settings.c)
target_link_libraries(bench_host PRIVATE weir_bench_host)

# bench/collectives/ has said what it left out.
if(NOT TARGET weir_bench_layer)
  return()
endif()

function(weir_add_nccl_test name)
  add_test(NAME ${name} COMMAND weir_command run ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS gpu RUN_SERIAL ON SKIP_RETURN_CODE 77 TIMEOUT 240)
endfunction()

add_executable(two_ranks communicators.c data.c graph.c killed_peer.c rank.c two_ranks.c)
target_link_libraries(two_ranks PRIVATE weir_bench_layer Threads::Threads)
set_target_properties(two_ranks PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
weir_add_nccl_test(nccl_two_ranks $<TARGET_FILE:two_ranks>)
weir_add_nccl_test(nccl_bench_hooks $<TARGET_FILE:weir-bench-hooks>)

if(TARGET weir-bench-collectives)
  foreach(launcher alone mpirun torchrun)
    weir_add_nccl_test(nccl_bench_${launcher} bash ${CMAKE_CURRENT_SOURCE_DIR}/run-bench ${launcher}
                       $<TARGET_FILE:two_ranks> $<TARGET_FILE:weir-bench-collectives>)
  endforeach()
endif()
