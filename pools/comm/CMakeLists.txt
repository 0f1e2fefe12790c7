target_sources(weir_objects PRIVATE allocate.c comm.c communicators.c consolidation.c dry_run.c hooks.c
               ledger.c memory.c pool.c segments.c)
