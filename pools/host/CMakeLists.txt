target_sources(weir_objects PRIVATE fences.c growth.c host.c inspect.c jemalloc.c large.c segments.c)
