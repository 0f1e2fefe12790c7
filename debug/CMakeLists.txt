target_sources(weir_objects PRIVATE leaks.c poison.c)
