target_sources(weir_objects PRIVATE bytes.c error.c log.c options.c table.c text.c)
