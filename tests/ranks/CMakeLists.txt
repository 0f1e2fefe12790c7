weir_add_test(test_budget budget_ddp.c budget_fsdp.c budget_growing.c layer.c ledger.c world.c)
weir_add_test(test_ranks consolidation.c failures.c fixed.c layer.c lifetime.c non_blocking.c sharing.c steady.c training.c verify.c
              windows.c world.c)
weir_add_test(test_sharing board.c imports.c kept_pages.c legacy_ipc.c pair.c peers.c)
target_link_options(test_sharing PRIVATE LINKER:--wrap=connect)
target_link_libraries(test_sharing PRIVATE weir_cuda_headers)
weir_add_test(test_recorded_calls calls/playback.c calls/test.c world.c)
target_compile_definitions(test_recorded_calls PRIVATE CALLS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/calls")
