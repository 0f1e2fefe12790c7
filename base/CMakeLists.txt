target_sources(weir_objects PRIVATE assert.c at_exit.c board.c bytes.c descriptor.c error.c host_room.c index.c
               keeper.c lock.c log.c options.c own_thread.c process.c slab.c table.c text.c thread.c
               ticker.c witness.c)
