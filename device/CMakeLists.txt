target_sources(weir_objects PRIVATE cuda_api.c graphs.c host_pages.c nccl_api.c probe.c real.c real_clock.c
                                    real_memory.c real_nccl.c real_host.c real_sharing.c real_streams.c
                                    shim.c shim_folder.c)
target_link_libraries(weir_objects PRIVATE weir_cuda_headers)
