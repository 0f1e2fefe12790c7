target_sources(weir_objects PRIVATE alias_cache.c compute.c fast_path.c inspect.c ladder.c policy.c sharing.c)
