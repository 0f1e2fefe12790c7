weir_add_test(test_base asserts.c containers.c descriptor.c host_room.c lock.c options.c text.c)
target_link_options(test_base PRIVATE LINKER:--wrap=write)
target_compile_definitions(test_base PRIVATE OPTIONS_PAGE="${PROJECT_SOURCE_DIR}/docs/options.md")
