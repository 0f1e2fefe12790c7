# Each program here runs on the clock of clock.h.
set(driven_clock LINKER:--wrap=weir_live_now,--wrap=weir_live_sleep)

add_executable(live_job clock.c job.c job_clock.c job_nccl.c job_pools.c ${PROJECT_SOURCE_DIR}/shim/profiler.c)
target_include_directories(live_job PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(live_job PRIVATE weir_static Threads::Threads)
target_link_options(live_job PRIVATE ${driven_clock}
                    LINKER:--wrap=weir_ticker_start,--wrap=weir_ticker_wake,--wrap=weir_live_probe_start)
set_target_properties(live_job PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_executable(live_command clock.c sleeper.c stats_command.c)
target_link_libraries(live_command PRIVATE weir_tools)
target_link_options(live_command PRIVATE ${driven_clock})
set_target_properties(live_command PROPERTIES OUTPUT_NAME weir RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

weir_add_test(test_live clock.c figures.c fixture.c flights.c output.c pages.c parties.c pinned.c sleeper.c trouble.c
              ../tools/command.c)
target_link_options(test_live PRIVATE ${driven_clock})
add_dependencies(test_live weir_command live_command live_job)
target_compile_definitions(test_live PRIVATE COMMAND_FOLDER="$<TARGET_FILE_DIR:live_command>" TRACES_FOLDER=""
                                             JOB_PROGRAM="$<TARGET_FILE:live_job>"
                                             REAL_COMMAND="$<TARGET_FILE:weir_command>")
# The tests spend their time waiting for the publisher.
set_tests_properties(test_live PROPERTIES ENVIRONMENT CRITERION_JOBS=8)
