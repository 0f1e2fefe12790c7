target_sources(weir_objects PRIVATE anywhere.c block.c budget.c comm.c comm_memory.c communicators.c compute.c
               device.c hooks.c inspect.c ledger.c plain.c private.c private_memory.c release.c segments.c slack.c wait.c
               peers.c sharing.c earlier.c events.c in_flight.c loans.c)
target_sources(weir_objects PRIVATE live.c)
target_sources(weir_objects PRIVATE host.c host_fences.c host_growth.c host_inspect.c host_jemalloc.c
               host_large.c host_segments.c)
target_sources(weir_objects PRIVATE consolidation.c rehearsal.c)
