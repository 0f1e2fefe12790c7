target_sources(weir_objects PRIVATE buffer.c calls.c capture.c collective.c comm.c event.c graph.c host_wait.c
                                    kernels.c machine.c memory.c nccl_calls.c order.c pacer.c ranges.c registration.c
                                    runs.c schedule.c sharing.c sim.c stream.c window.c zero_copy.c)
target_sources(weir_objects PRIVATE host_memory.c node.c route.c tuning.c)
