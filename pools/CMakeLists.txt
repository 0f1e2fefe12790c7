target_sources(weir_objects PRIVATE block.c budget.c comm.c comm_memory.c compute.c device.c segments.c slack.c wait.c)
