target_sources(weir_objects PRIVATE bytes.c descriptor.c error.c index.c own_thread.c lock.c log.c stock.c options.c table.c text.c ticker.c)
