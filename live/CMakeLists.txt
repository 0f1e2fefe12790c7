target_sources(weir_objects PRIVATE flight.c folder.c page.c probe.c publisher.c sample.c view.c watch.c)
