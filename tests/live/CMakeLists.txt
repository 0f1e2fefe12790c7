add_executable(live_job job.c job_pools.c)
target_include_directories(live_job PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(live_job PRIVATE weir_static Threads::Threads)
set_target_properties(live_job PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

weir_add_test(test_live figures.c fixture.c output.c pages.c parties.c pinned.c trouble.c ../tools/command.c)
add_dependencies(test_live weir_command live_job)
target_compile_definitions(test_live PRIVATE COMMAND_FOLDER="$<TARGET_FILE_DIR:weir_command>" TRACES_FOLDER=""
                                             JOB_PROGRAM="$<TARGET_FILE:live_job>")
# The tests spend their time waiting for the publisher.
set_tests_properties(test_live PROPERTIES ENVIRONMENT CRITERION_JOBS=8)
