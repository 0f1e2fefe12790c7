# A program built against the frozen headers alone, and run against today's shared library.
add_executable(abi_program comm.c fixture.c host.c main.c memory.c options.c plugin.c private.c simulator.c work.c)
target_include_directories(abi_program PRIVATE frozen ${PROJECT_SOURCE_DIR})
target_link_libraries(abi_program PRIVATE fake_cuda $<TARGET_LINKER_FILE:weir>) # the target would bring its headers
set_property(TARGET abi_program PROPERTY BUILD_RPATH $<TARGET_FILE_DIR:weir>)
add_dependencies(abi_program weir)
target_compile_definitions(abi_program PRIVATE FAKE_CUDA="$<TARGET_FILE:fake_cuda>"
                                               FROZEN_OPTIONS="${CMAKE_CURRENT_SOURCE_DIR}/frozen/options.txt")
set_target_properties(abi_program PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_test(NAME abi_program COMMAND abi_program)
