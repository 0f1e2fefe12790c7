target_sources(weir_objects PRIVATE cache.c fences.c growth.c host.c inspect.c jemalloc.c large.c ranges.c
               segments.c)
