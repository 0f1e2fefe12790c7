target_sources(weir_objects PRIVATE buffer.c calls.c capture.c collective.c comm.c event.c host_wait.c kernels.c
                                    machine.c memory.c order.c ranges.c runs.c schedule.c sim.c stream.c)
