target_sources(weir_objects PRIVATE fence.c grace.c journal.c slots.c streams.c timeline.c timers.c uses.c
               work.c work_events.c)
