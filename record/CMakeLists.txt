target_sources(weir_objects PRIVATE file.c initial_state.c past.c recorder.c ring.c session.c)
