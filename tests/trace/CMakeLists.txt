weir_add_test(test_trace recordings.c story.c writer.c)
target_link_libraries(test_trace PRIVATE weir_tools)
