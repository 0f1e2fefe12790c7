add_subdirectory(platform)

add_executable(weir-example-allreduce allreduce.c collective.c launch.c peer.c training.c)
target_link_libraries(weir-example-allreduce PRIVATE weir_machine weir Threads::Threads)

function(weir_add_example_test machine pool other_pool disable suffix)
  set(name example_allreduce_${machine}_pool_${pool}${suffix})
  if(machine STREQUAL "gpu")
    set(launcher weir_command run) # for the driver shim
  endif()
  add_test(NAME ${name} COMMAND ${launcher} $<TARGET_FILE:weir-example-allreduce> --${machine} ${ARGN})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT DDP_DISABLE_COMM_MEM=${disable} TIMEOUT 120
                                          FAIL_REGULAR_EXPRESSION "communication pool is ${other_pool}")
  if(machine STREQUAL "gpu")
    set_tests_properties(${name} PROPERTIES LABELS gpu RUN_SERIAL ON SKIP_RETURN_CODE 77)
  endif()
endfunction()

foreach(machine sim gpu)
  weir_add_example_test(${machine} on off 0 "")
  weir_add_example_test(${machine} off on 1 "")
  weir_add_example_test(${machine} on off 0 _lose_peer --lose-peer)
endforeach()
