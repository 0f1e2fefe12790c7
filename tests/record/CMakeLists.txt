# A program for the tests that need a process to exit, fork or be killed.
add_executable(record_job job.c)
target_link_libraries(record_job PRIVATE weir_static Threads::Threads)
add_executable(threads_job threads_job.c)
target_link_libraries(threads_job PRIVATE weir_static Threads::Threads)
target_link_options(threads_job PRIVATE LINKER:--wrap=time,--wrap=poll,--wrap=readlink,--wrap=write)
add_executable(descriptors_job descriptors_job.c)
target_include_directories(descriptors_job PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(descriptors_job PRIVATE weir_static Threads::Threads)
target_link_options(descriptors_job PRIVATE LINKER:--wrap=syscall,--wrap=unshare)
set_target_properties(record_job threads_job descriptors_job PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

weir_add_test(record_tests ../behaviour/run_on_simulator.c reader.c recording.c test_codec.c test_initial_state.c test_events.c
              test_files.c test_labels.c test_fast_path.c test_process.c test_random.c test_ring.c test_writer.c)
target_link_libraries(record_tests PRIVATE weir_fixture)
target_link_options(record_tests PRIVATE LINKER:--wrap=write,--wrap=weir_nap,--wrap=weir_fast_free)
target_compile_definitions(record_tests PRIVATE JOB="$<TARGET_FILE:record_job>" THREADS_JOB="$<TARGET_FILE:threads_job>"
                                                DESCRIPTORS_JOB="$<TARGET_FILE:descriptors_job>"
                                                VERSION_1="${CMAKE_CURRENT_SOURCE_DIR}/version1.weir")
add_dependencies(record_tests record_job threads_job descriptors_job)
