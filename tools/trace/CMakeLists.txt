target_sources(weir_tools PRIVATE text.c)
