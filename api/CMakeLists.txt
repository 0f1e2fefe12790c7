target_sources(weir_objects PRIVATE allocator.c comm.c devices.c memory.c stats.c work.c)
