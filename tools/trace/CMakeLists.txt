target_sources(weir_tools PRIVATE blocks.c file_type.c input.c lines.c progress.c recording.c source.c validator.c)
add_subdirectory(snapshot)
