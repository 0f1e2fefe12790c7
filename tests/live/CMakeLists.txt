add_executable(live_job job.c)
target_include_directories(live_job PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(live_job PRIVATE weir_static Threads::Threads)
set_target_properties(live_job PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
