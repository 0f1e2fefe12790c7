target_sources(weir_objects PRIVATE codec.c labels.c stats.c trace_buffer.c)
