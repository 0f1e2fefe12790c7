target_sources(weir_objects PRIVATE codec.c process.c stats.c
               file.c labels.c past.c recorder.c ring.c tape.c)
