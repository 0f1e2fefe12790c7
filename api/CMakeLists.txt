target_sources(weir_objects PRIVATE allocator.c comm.c devices.c host.c inspect.c memory.c plugin.c
               private.c record.c records.c share.c stats.c work.c)
