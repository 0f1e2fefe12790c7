add_executable(weir_command main.c replay.c replayer.c run.c trace_reader.c)
target_include_directories(weir_command PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(weir_command PRIVATE weir_static)
set_target_properties(weir_command PROPERTIES OUTPUT_NAME weir)
