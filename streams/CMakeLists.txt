target_sources(weir_objects PRIVATE fence.c streams.c timeline.c uses.c work.c)
