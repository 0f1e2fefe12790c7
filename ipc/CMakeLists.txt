target_sources(weir_objects PRIVATE channel.c exporter.c import.c ticket.c)
