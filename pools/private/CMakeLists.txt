target_sources(weir_objects PRIVATE memory.c parts.c private.c)
