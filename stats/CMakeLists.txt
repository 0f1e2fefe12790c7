target_sources(weir_objects PRIVATE codec.c process.c stats.c
               exit.c file.c labels.c past.c recorder.c ring.c tape.c)
target_sources(weir_objects PRIVATE live.c live_folder.c live_page.c)
