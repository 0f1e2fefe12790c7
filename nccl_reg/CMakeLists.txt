target_sources(weir_objects PRIVATE registry.c)
