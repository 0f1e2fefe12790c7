add_library(weir_soak OBJECT main.c fast_path.c worker.c)
target_include_directories(weir_soak PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(weir_soak PUBLIC weir_fixture)
target_link_options(weir_soak INTERFACE LINKER:--wrap=weir_fast_alloc,--wrap=weir_fast_free)

add_executable(weir-soak)
target_link_libraries(weir-soak PRIVATE weir_soak)

# plant.py writes a faulty copy of one of the library's files here. The linker then has no need of the true one.
set(planted ${PROJECT_BINARY_DIR}/tests/planted.c)
set_source_files_properties(${planted} PROPERTIES GENERATED ON COMPILE_OPTIONS "-w;-O1")
add_executable(weir-soak-planted EXCLUDE_FROM_ALL ${planted})
target_link_libraries(weir-soak-planted PRIVATE weir_soak)
set_target_properties(weir-soak weir-soak-planted PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_test(NAME soak COMMAND weir-soak --operations 1000000 --jobs 1 --everything)
add_test(NAME soak_replays COMMAND weir-soak --operations 200000 --jobs 1 --replayable --twice)
set_tests_properties(soak soak_replays PROPERTIES ENVIRONMENT ${jemalloc_tunable} COST 50)
