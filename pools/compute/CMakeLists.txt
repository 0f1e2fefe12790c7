target_sources(weir_objects PRIVATE alias_cache.c fast_path.c ladder.c policy.c)
