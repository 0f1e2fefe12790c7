target_sources(weir_objects PRIVATE codec.c process.c stats.c)
