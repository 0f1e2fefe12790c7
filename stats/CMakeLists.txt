target_sources(weir_objects PRIVATE stats.c)
