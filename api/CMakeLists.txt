target_sources(weir_objects PRIVATE allocator.c comm.c devices.c memory.c records.c stats.c work.c)
