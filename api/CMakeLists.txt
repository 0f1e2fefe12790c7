target_sources(weir_objects PRIVATE allocator.c comm.c devices.c host.c inspect.c memory.c plugin.c private.c
               record.c records.c stats.c work.c
               channel.c exporter.c share.c)
target_sources(weir_objects PRIVATE live.c live_probe.c live_watch.c)
