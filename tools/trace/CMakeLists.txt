target_sources(weir_tools PRIVATE blocks.c census.c foreign.c input.c lines.c progress.c recording.c source.c)
add_subdirectory(snapshot)
