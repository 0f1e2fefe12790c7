target_sources(weir_tools PRIVATE dump.c fields.c instructions.c literals.c lives.c pickle.c ranges.c event_list.c sites.c
                                  snapshot.c texts.c unpickler.c)
