target_sources(weir_objects PRIVATE channel.c claim.c exporter.c import.c mirror.c source.c ticket.c window.c)
