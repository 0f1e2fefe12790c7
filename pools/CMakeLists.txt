target_sources(weir_objects PRIVATE
               anywhere.c block.c budget.c comm.c comm_memory.c communicators.c compute.c consolidation.c device.c
               earlier.c events.c hooks.c host.c host_fences.c host_growth.c host_inspect.c host_jemalloc.c host_large.c
               host_segments.c in_flight.c inspect.c leaks.c ledger.c live.c loans.c peers.c plain.c poison.c private.c
               private_memory.c rehearsal.c release.c segments.c sharing.c slack.c wait.c)
