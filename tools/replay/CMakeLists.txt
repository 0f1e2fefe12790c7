target_sources(weir_tools PRIVATE replayer.c)
