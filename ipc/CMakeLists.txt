target_sources(weir_objects PRIVATE channel.c claim.c exporter.c import.c ticket.c)
